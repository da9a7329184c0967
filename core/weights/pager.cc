#include "core/weights/pager.h"

#include <algorithm>
#include <utility>

#include "core/weights/expert_cache.h"

namespace ballast {

Pager::Share::Share(Pager& pager, const std::string& model, std::vector<Page*> pages, size_t stay,
                    double offload, int64_t copied, ExpertCache* experts)
    : pager_(pager), pages_(std::move(pages)), copied_(copied), experts_(experts) {
  std::vector<int64_t> sizes;
  for (const size_t index : SpreadOrder(pages_.size() - stay)) {
    ranked_.push_back(pages_[stay + index]);
    sizes.push_back(ranked_.back()->bytes());
  }
  keepable_ = FindKeepable(sizes, offload);

  pager_.pool_.Use(pages_);
  const std::scoped_lock lock(pager_.mutex_);
  counters_ = pager_.shares_.Add(*this, model,
                                 keepable_.bytes + (experts_ == nullptr ? 0 : experts_->keepable_bytes()));
  if (experts_ != nullptr) experts_->CountIn(counters_);
  counters_->paged_in += copied_;
}

Pager::Share::~Share() {
  {
    const std::scoped_lock lock(pager_.mutex_);
    pager_.shares_.Release(*this);
    pager_.shares_.Remove(*this);
  }
  pager_.pool_.Abandon(pages_);
  counters_->evicted += copied_;
}

void Pager::Share::BeginPass(bool looping) {
  const int64_t evictable = pager_.Reclaimable(kHost);
  // Nothing is evicted until the room for streaming is needed, so models that fit only with it stay whole.
  const DeviceMemory now = pager_.memory_.Snapshot();
  const int64_t capacity = now.free() + evictable - Allowances(now.budget.bytes).streaming();
  const std::scoped_lock lock(pager_.mutex_);
  GrowTo(pager_.shares_.BeginPass(*this, looping, capacity));
}

void Pager::Share::BeginDrafting() {
  const std::scoped_lock lock(pager_.mutex_);
  pager_.shares_.BeginDrafting(*this);
}

void Pager::Share::Rest() {
  const std::scoped_lock lock(pager_.mutex_);
  pager_.shares_.Rest(*this);
}

void Pager::Share::Release() {
  {
    const std::scoped_lock lock(pager_.mutex_);
    pager_.shares_.Release(*this);
  }
  pager_.pool_.EvictIfSpare(ranked_);
}

PagePool::Pages Pager::Share::Kept() const {
  const std::scoped_lock lock(pager_.mutex_);
  return PagePool::Pages(ranked_).first(kept_);
}

int64_t Pager::Share::resident_bytes() const {
  return copied_ + pager_.pool_.ResidentBytes(pages_) +
         (experts_ == nullptr ? 0 : experts_->resident_bytes());
}

int64_t Pager::Share::kept_bytes() const {
  return kept_bytes_ + (experts_ == nullptr ? 0 : experts_->kept_bytes());
}

void Pager::Share::ShrinkTo(int64_t share) {
  if (experts_ != nullptr) experts_->Limit(share - keepable_.bytes);
  const size_t before = kept_;
  while (kept_bytes_ > share) kept_bytes_ -= ranked_[--kept_]->bytes();
  if (kept_ < before) pager_.pool_.StopKeeping(PagePool::Pages(ranked_).subspan(kept_, before - kept_));
}

void Pager::Share::GrowTo(int64_t share) {
  const size_t before = kept_;
  for (; kept_ < keepable_.count && kept_bytes_ + ranked_[kept_]->bytes() <= share; ++kept_)
    kept_bytes_ += ranked_[kept_]->bytes();
  if (kept_ > before) pager_.pool_.Keep(PagePool::Pages(ranked_).subspan(before, kept_ - before));
}

Pager::Pager(MemoryManager& memory, PageCache page_cache)
    : memory_(memory),
      window_(memory.Commit(Lifetime::kStanding, Allowances::kWindowBytes)),
      pool_(memory, page_cache) {
  memory_.AddReclaimer(*this, MemoryManager::Holding::kEvictable);
}

Pager::~Pager() { memory_.RemoveReclaimer(*this); }

std::vector<ModelPaging> Pager::Report() const {
  const std::scoped_lock lock(mutex_);
  return shares_.Report();
}

int64_t Pager::Reclaimable(DeviceId /*device*/) const {
  return std::max<int64_t>(pool_.resident_bytes() - pool_.pinned_bytes(), 0) + ExpertBytes();
}

bool Pager::Reclaim(int64_t bytes, DeviceId /*device*/) {
  while (!pool_.EvictSpare(bytes)) {
    const int64_t experts = ExpertBytes();
    // Another thread may have just made pages spare, as it took the last of the shares. Lent pages are
    // the last to go, since they must be waited for.
    if (!ShrinkShares(bytes)) return pool_.Recall(bytes);
    if (ExpertBytes() < experts) break;  // They leave at once, and are never spare.
  }
  return true;
}

int64_t Pager::ExpertBytes() const {
  const std::scoped_lock lock(mutex_);
  return shares_.ExpertBytes();
}

bool Pager::ShrinkShares(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  return shares_.Shrink(bytes);
}

}  // namespace ballast
