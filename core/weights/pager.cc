#include "core/weights/pager.h"

#include <algorithm>
#include <utility>

namespace ballast {

Pager::Tenant::Tenant(Pager& pager, const std::string& model, std::vector<Page*> pages, size_t stay,
                      double offload, int64_t copied)
    : pager_(pager), pages_(std::move(pages)), copied_(copied) {
  std::vector<int64_t> sizes;
  for (const size_t index : SpreadOrder(pages_.size() - stay)) {
    ranked_.push_back(pages_[stay + index]);
    sizes.push_back(ranked_.back()->bytes());
  }
  const Keepable keepable = FindKeepable(sizes, offload);
  keepable_ = keepable.count;

  pager_.pool_.Use(pages_);
  const std::scoped_lock lock(pager_.mutex_);
  counters_ = pager_.counters_.Of(model);
  counters_->paged_in += copied_;
  pager_.tenants_.push_back(this);
  pager_.residencies_.push_back({.wanted = keepable.bytes});
}

Pager::Tenant::~Tenant() {
  {
    const std::scoped_lock lock(pager_.mutex_);
    ApplyShare(0);
    const auto index = static_cast<ptrdiff_t>(pager_.IndexOf(*this));
    pager_.tenants_.erase(pager_.tenants_.begin() + index);
    pager_.residencies_.erase(pager_.residencies_.begin() + index);
  }
  pager_.pool_.Abandon(pages_);
  counters_->evicted += copied_;
}

void Pager::Tenant::BeginPass(bool looping) {
  const int64_t evictable = pager_.Reclaimable(kHost);
  const int64_t capacity = pager_.memory_.Snapshot().free() + evictable - kStreamingBytes;
  const std::scoped_lock lock(pager_.mutex_);
  AssignShares(pager_.residencies_, pager_.IndexOf(*this), looping, ++pager_.passes_, capacity);
  for (size_t i = 0; i < pager_.tenants_.size(); ++i) {
    pager_.tenants_[i]->ApplyShare(pager_.residencies_[i].share);
  }
}

void Pager::Tenant::Rest() {
  const std::scoped_lock lock(pager_.mutex_);
  pager_.residencies_[pager_.IndexOf(*this)].looping = false;
}

void Pager::Tenant::Release() {
  {
    const std::scoped_lock lock(pager_.mutex_);
    ApplyShare(0);
    pager_.residencies_[pager_.IndexOf(*this)].share = 0;
  }
  pager_.pool_.EvictIfSpare(ranked_);
}

PagePool::Pages Pager::Tenant::Kept() const {
  const std::scoped_lock lock(pager_.mutex_);
  return PagePool::Pages(ranked_).first(kept_);
}

int64_t Pager::Tenant::ResidentBytes() const { return copied_ + pager_.pool_.ResidentBytes(pages_); }

void Pager::Tenant::ApplyShare(int64_t share) {
  const size_t before = kept_;
  while (kept_bytes_ > share) kept_bytes_ -= ranked_[--kept_]->bytes();
  while (kept_ < keepable_ && kept_bytes_ + ranked_[kept_]->bytes() <= share) {
    kept_bytes_ += ranked_[kept_++]->bytes();
  }
  const PagePool::Pages ranked(ranked_);
  if (kept_ > before) pager_.pool_.Keep(ranked.subspan(before, kept_ - before));
  if (kept_ < before) pager_.pool_.StopKeeping(ranked.subspan(kept_, before - kept_));
}

Pager::Pager(MemoryManager& memory, PageCache page_cache)
    : memory_(memory), window_(memory.Commit(Lifetime::kStanding, kWindowBytes)), pool_(memory, page_cache) {
  memory_.AddReclaimer(*this, MemoryManager::Holding::kEvictable);
}

Pager::~Pager() { memory_.RemoveReclaimer(*this); }

std::vector<ModelPaging> Pager::Report() const {
  const std::scoped_lock lock(mutex_);
  std::vector<ModelPaging> report;
  for (const auto& [model, counters] : counters_.all()) {
    report.push_back({model, kHost, 0, counters->paged_in, counters->evicted});
    for (const Tenant* tenant : tenants_) {
      if (tenant->counters_ == counters) report.back().resident += tenant->ResidentBytes();
    }
  }
  return report;
}

int64_t Pager::Reclaimable(DeviceId /*device*/) const {
  return std::max<int64_t>(pool_.resident_bytes() - pool_.pinned_bytes(), 0);
}

bool Pager::Reclaim(int64_t bytes, DeviceId /*device*/) {
  while (!pool_.EvictSpare(bytes)) {
    // Another thread may have just made pages spare, as it took the last of the shares.
    if (!ShrinkShares(bytes)) return pool_.EvictSpare(bytes);
  }
  return true;
}

size_t Pager::IndexOf(const Tenant& tenant) const {
  return std::ranges::find(tenants_, &tenant) - tenants_.begin();
}

bool Pager::ShrinkShares(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  for (const size_t index : EvictionOrder(residencies_, passes_)) {
    Tenant& tenant = *tenants_[index];
    if (tenant.kept_ == 0) continue;
    tenant.ApplyShare(std::max<int64_t>(tenant.kept_bytes_ - bytes, 0));
    residencies_[index].share = tenant.kept_bytes_;
    return true;
  }
  return false;
}

}  // namespace ballast
