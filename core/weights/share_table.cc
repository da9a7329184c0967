#include "core/weights/share_table.h"

#include <algorithm>
#include <map>

#include "core/weights/expert_cache.h"

namespace ballast {

size_t ShareTable::IndexOf(const Holder& holder) const {
  return std::ranges::find(members_, &holder, &Member::holder) - members_.begin();
}

std::shared_ptr<PagingCounters> ShareTable::Add(Holder& holder, const std::string& model, int64_t wanted) {
  members_.push_back({&holder, counters_.Of(model)});
  residencies_.push_back({.wanted = wanted});
  return members_.back().counters;
}

void ShareTable::Remove(const Holder& holder) {
  const auto index = static_cast<ptrdiff_t>(IndexOf(holder));
  members_.erase(members_.begin() + index);
  residencies_.erase(residencies_.begin() + index);
}

void ShareTable::SetWanted(const Holder& holder, int64_t wanted) {
  Residency& residency = residencies_[IndexOf(holder)];
  residency.wanted = wanted;
  residency.share = std::min(residency.share, wanted);
}

int64_t ShareTable::BeginPass(const Holder& holder, bool looping, int64_t capacity) {
  const size_t active = IndexOf(holder);
  AssignShares(residencies_, active, looping, ++passes_, capacity);
  for (size_t i = 0; i < members_.size(); ++i) members_[i].holder->ShrinkTo(residencies_[i].share);
  return residencies_[active].share;
}

void ShareTable::BeginDrafting(const Holder& holder) { residencies_[IndexOf(holder)].drafts = true; }

void ShareTable::Rest(const Holder& holder) {
  Residency& residency = residencies_[IndexOf(holder)];
  residency.looping = false;
  residency.drafts = false;
}

void ShareTable::Release(Holder& holder) {
  holder.ShrinkTo(0);
  residencies_[IndexOf(holder)].share = 0;
}

bool ShareTable::Shrink(int64_t bytes) {
  for (const size_t index : EvictionOrder(residencies_, passes_)) {
    Holder& holder = *members_[index].holder;
    if (holder.kept_bytes() == 0) continue;
    holder.ShrinkTo(std::max<int64_t>(holder.kept_bytes() - bytes, 0));
    residencies_[index].share = holder.kept_bytes();
    return true;
  }
  return false;
}

int64_t ShareTable::KeptBytes() const {
  int64_t bytes = 0;
  for (const Member& member : members_) bytes += member.holder->kept_bytes();
  return bytes;
}

int64_t ShareTable::ExpertBytes() const {
  int64_t bytes = 0;
  for (const Member& member : members_) {
    if (const ExpertCache* experts = member.holder->experts()) bytes += experts->kept_bytes();
  }
  return bytes;
}

std::vector<ModelPaging> ShareTable::Report() const {
  std::vector<ModelPaging> report;
  std::map<const PagingCounters*, size_t> rows;
  for (const auto& [model, counters] : counters_.all()) {
    rows[counters.get()] = report.size();
    report.push_back({model, device_, 0, counters->paged_in, counters->evicted, counters->expert_hits,
                      counters->expert_misses, counters->expert_paged_in});
  }
  for (const Member& member : members_) {
    ModelPaging& row = report[rows.at(member.counters.get())];
    row.resident += member.holder->resident_bytes();
    if (const ExpertCache* experts = member.holder->experts()) experts->AddTo(row);
  }
  return report;
}

}  // namespace ballast
