#include "core/weights/page_pool.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/base/step_clock.h"
#include "core/memory/allowances.h"

namespace ballast {
namespace {

constexpr int kPrefetchThreads = 2;  // One read in flight does not keep a disk busy.
// After this many pages in a row from the kernel's cache, nothing is read ahead until one comes from the
// disk.
constexpr int64_t kLoadsToTrustCache = 256;

bool InTransit(const Page& page) {
  return page.state == Page::State::kLoading || page.state == Page::State::kEvicting;
}

}  // namespace

int64_t Page::bytes() const { return file->mapping.PageBytes(index); }

PagedFile::PagedFile(std::shared_ptr<const File> file, PageCache page_cache)
    : mapping(std::move(file), page_cache), pages(mapping.page_count()) {
  for (int64_t i = 0; i < std::ssize(pages); ++i) {
    pages[i].file = this;
    pages[i].index = i;
  }
}

PagePool::PagePool(MemoryManager& memory, PageCache page_cache) : memory_(memory), page_cache_(page_cache) {
  for (int i = 0; i < kPrefetchThreads; ++i) {
    prefetchers_.emplace_back([this](const std::stop_token& stop) { RunPrefetcher(stop); });
  }
}

std::shared_ptr<PagedFile> PagePool::Map(const std::shared_ptr<const File>& file) {
  Lock lock(mutex_);
  std::erase_if(files_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<PagedFile> paged = files_[file->identity()].lock();
  lock.unlock();
  if (paged && paged->mapping.Intact()) return paged;
  paged = std::make_shared<PagedFile>(file, page_cache_);
  lock.lock();
  files_[file->identity()] = paged;
  return paged;
}

void PagePool::Relist(Page& page) {
  const bool spare =
      page.state == Page::State::kResident && page.pins == 0 && page.loans == 0 && page.keepers == 0;
  if (spare == std::exchange(page.spare, spare)) return;
  if (spare) {
    page.spare_place = spare_.insert(spare_.end(), &page);
  } else {
    spare_.erase(page.spare_place);
  }
}

void PagePool::Load(Lock& lock, Page& page, Reservation charge, const CountersPtr& counters) {
  page.state = Page::State::kLoading;
  page.charge = std::move(charge);
  page.counters = counters;
  counters->paged_in += page.bytes();
  resident_bytes_ += page.bytes();
  ++in_transit_;
  lock.unlock();
  const bool from_disk = page.file->mapping.Load(page.index);
  lock.lock();
  loads_since_disk_ = from_disk ? 0 : loads_since_disk_ + 1;
  --in_transit_;
  page.state = Page::State::kResident;
  Relist(page);
  settled_.notify_all();
}

void PagePool::Evict(Lock& lock, std::span<Page> run) {
  const StepClock::Interval paging(StepClock::Use::kPaging);
  for (Page& page : run) {
    page.state = Page::State::kEvicting;
    if (std::exchange(page.prefetched, false)) std::erase(prefetched_, &page);
    Relist(page);
  }
  ++in_transit_;
  lock.unlock();
  run[0].file->mapping.Evict(run[0].index, std::ssize(run));
  lock.lock();
  --in_transit_;
  for (Page& page : run) {
    page.charge = {};
    std::exchange(page.counters, nullptr)->evicted += page.bytes();
    resident_bytes_ -= page.bytes();
    page.state = Page::State::kAbsent;
  }
  settled_.notify_all();
}

void PagePool::Use(Pages pages) {
  const Lock lock(mutex_);
  for (Page* page : pages) ++page->users;
}

void PagePool::Abandon(Pages pages) {
  Lock lock(mutex_);
  for (Page* page : pages) {
    if (--page->users > 0) continue;
    std::erase(to_prefetch_, page);
    settled_.wait(lock, [&] { return !InTransit(*page); });
    if (page->spare) Evict(lock, *page);
  }
}

void PagePool::Keep(Pages pages) {
  const Lock lock(mutex_);
  for (Page* page : pages) {
    ++page->keepers;
    Relist(*page);
  }
}

void PagePool::StopKeeping(Pages pages) {
  const Lock lock(mutex_);
  for (Page* page : pages) {
    --page->keepers;
    Relist(*page);
  }
}

void PagePool::PinOne(Lock& lock, Page& page, const CountersPtr& counters) {
  while (page.state != Page::State::kResident) {
    const StepClock::Interval paging(StepClock::Use::kPaging);
    if (InTransit(page)) {
      settled_.wait(lock);
      continue;
    }
    // Claimed first, so that no prefetcher makes room for it as well.
    page.state = Page::State::kLoading;
    Reservation charge;
    lock.unlock();  // Charging may come back here to evict.
    try {
      charge = memory_.Charge(Purpose::kWeights, page.bytes());
    } catch (...) {
      lock.lock();
      page.state = Page::State::kAbsent;
      settled_.notify_all();
      throw;
    }
    lock.lock();
    Load(lock, page, std::move(charge), counters);
  }
}

void PagePool::MakeRoom(Lock& lock, Pages pages) {
  int64_t absent = 0;
  for (const Page* page : pages) absent += page->state == Page::State::kAbsent ? page->bytes() : 0;
  if (absent <= kPageBytes || spare_.empty()) return;
  EvictSpare(lock, absent - memory_.Snapshot().free());
}

void PagePool::Pin(Pages pages, const CountersPtr& counters) {
  Lock lock(mutex_);
  // All are marked first, so that making room for one does not evict the next.
  for (Page* page : pages) {
    if (page->pins++ == 0) pinned_bytes_ += page->bytes();
    if (std::exchange(page->prefetched, false)) std::erase(prefetched_, page);
    Relist(*page);
  }
  MakeRoom(lock, pages);
  try {
    for (Page* page : pages) PinOne(lock, *page, counters);
  } catch (...) {
    for (Page* page : pages) UnpinOne(*page);
    throw;
  }
}

void PagePool::UnpinOne(Page& page) {
  if (--page.pins == 0) pinned_bytes_ -= page.bytes();
  Relist(page);
}

void PagePool::Unpin(Pages pages) {
  const Lock lock(mutex_);
  for (Page* page : pages) UnpinOne(*page);
}

bool PagePool::Lend(Pages pages) {
  const Lock lock(mutex_);
  const auto resident = [](const Page* page) { return page->state == Page::State::kResident; };
  if (recalls_ > 0 || !std::ranges::all_of(pages, resident)) return false;
  for (Page* page : pages) {
    ++page->loans;
    if (std::exchange(page->prefetched, false)) std::erase(prefetched_, page);
    Relist(*page);
  }
  ++loans_;
  return true;
}

void PagePool::Return(Pages pages) {
  const Lock lock(mutex_);
  for (Page* page : pages) {
    --page->loans;
    Relist(*page);
  }
  --loans_;
  settled_.notify_all();
}

void PagePool::Prefetch(Pages upcoming, const CountersPtr& counters) {
  const size_t most = Allowances(memory_.Snapshot().budget.bytes).read_ahead / kPageBytes;
  const Lock lock(mutex_);
  to_prefetch_.clear();
  if (loads_since_disk_ >= kLoadsToTrustCache) return;
  for (Page* page : upcoming) {
    if (to_prefetch_.size() + prefetched_.size() >= most) break;
    if (page->state == Page::State::kAbsent) to_prefetch_.push_back(page);
  }
  if (to_prefetch_.empty()) return;
  prefetch_payer_ = counters;
  prefetch_wanted_.notify_all();
}

void PagePool::CancelPrefetch() {
  Lock lock(mutex_);
  to_prefetch_.clear();
  settled_.wait(lock,
                [&] { return std::ranges::none_of(prefetched_, [](Page* p) { return InTransit(*p); }); });
  for (Page* page : prefetched_) page->prefetched = false;
  prefetched_.clear();
}

void PagePool::PrefetchNext(Lock& lock) {
  Page& page = *to_prefetch_.front();
  if (page.state != Page::State::kAbsent) {
    to_prefetch_.pop_front();
    return;
  }
  if (std::optional<Reservation> charge = memory_.TryCharge(Purpose::kWeights, page.bytes())) {
    to_prefetch_.pop_front();
    if (page.pins == 0) {
      page.prefetched = true;
      prefetched_.push_back(&page);
    }
    Load(lock, page, std::move(*charge), prefetch_payer_);
    return;
  }
  const auto victim = std::ranges::find_if(spare_, [](const Page* spare) { return !spare->prefetched; });
  if (victim == spare_.end()) {
    to_prefetch_.clear();
  } else {
    Evict(lock, **victim);
  }
}

void PagePool::RunPrefetcher(const std::stop_token& stop) {
  Lock lock(mutex_);
  while (prefetch_wanted_.wait(lock, stop, [&] { return !to_prefetch_.empty(); })) PrefetchNext(lock);
}

void PagePool::EvictIfSpare(Pages pages) {
  Lock lock(mutex_);
  for (Page* page : pages) {
    if (page->spare) Evict(lock, *page);
  }
}

bool PagePool::EvictSpare(int64_t bytes) {
  Lock lock(mutex_);
  return EvictSpare(lock, bytes);
}

bool PagePool::Recall(int64_t bytes) {
  Lock lock(mutex_);
  const bool lent = loans_ > 0;
  ++recalls_;
  settled_.wait(lock, [this] { return loans_ == 0 || !spare_.empty(); });
  const bool evicted = EvictSpare(lock, bytes);
  --recalls_;
  return evicted || lent;  // Another thread may have evicted what came back, which is room too.
}

bool PagePool::EvictSpare(Lock& lock, int64_t bytes) {
  if (spare_.empty()) {
    if (in_transit_ == 0) return false;
    settled_.wait(lock);
    return true;
  }
  while (bytes > 0 && !spare_.empty()) {
    auto next = std::ranges::find_if(spare_, [](const Page* spare) { return !spare->prefetched; });
    if (next == spare_.end()) --next;
    Page* const first = *next;
    size_t count = 0;
    do {
      bytes -= (*next++)->bytes();
      ++count;
    } while (bytes > 0 && next != spare_.end() && (*next)->file == first->file && *next == first + count &&
             !(*next)->prefetched);
    Evict(lock, {first, count});
  }
  return true;
}

int64_t PagePool::ResidentBytes(Pages pages) const {
  const Lock lock(mutex_);
  int64_t bytes = 0;
  for (const Page* page : pages) bytes += page->charge.bytes();
  return bytes;
}

int64_t PagePool::resident_bytes() const {
  const Lock lock(mutex_);
  return resident_bytes_;
}

int64_t PagePool::pinned_bytes() const {
  const Lock lock(mutex_);
  return pinned_bytes_;
}

}  // namespace ballast
