#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "core/memory/memory_manager.h"
#include "core/os/mapped_file.h"
#include "core/weights/paging_counters.h"

namespace ballast {

struct PagedFile;

// 2 MiB of a weight file. All but `file` and `index` is the pool's, under its lock.
struct Page {
  enum class State : uint8_t { kAbsent, kLoading, kResident, kEvicting };

  PagedFile* file = nullptr;
  int64_t index = 0;
  State state = State::kAbsent;
  int pins = 0;
  int loans = 0;
  int keepers = 0;          // Models whose share includes it.
  int users = 0;            // Open models that read it.
  bool prefetched = false;  // Loaded ahead, and not yet pinned.
  bool spare = false;       // Resident with no pin, loan or keeper, and so at `spare_place`.
  std::list<Page*>::iterator spare_place;
  Reservation charge;
  std::shared_ptr<PagingCounters> counters;

  int64_t bytes() const;
};

struct PagedFile {
  PagedFile(std::shared_ptr<const File> file, PageCache page_cache);

  MappedFile mapping;
  std::vector<Page> pages;
};

// The mechanism of paging: which pages are in memory, and moving them in and out. Its invariants:
//
//   - a page is charged from before it is loaded until after it is evicted;
//   - a pinned page is never evicted, and a kept page only once it is no longer kept;
//   - a lent page counts as evictable, and whoever needs its memory can wait for it with Recall();
//   - concurrent misses on a page share one read, and no I/O runs under the lock.
//
// Thread-safe.
class PagePool {
 public:
  using Pages = std::span<Page* const>;
  using CountersPtr = std::shared_ptr<PagingCounters>;

  PagePool(MemoryManager& memory, PageCache page_cache);

  PageCache page_cache() const { return page_cache_; }

  // Two names for one file share a mapping, and so its pages.
  std::shared_ptr<PagedFile> Map(const std::shared_ptr<const File>& file);

  // A model uses its pages while it is open. Pages that lose their last user are evicted.
  void Use(Pages pages);
  void Abandon(Pages pages);

  void Keep(Pages pages);
  void StopKeeping(Pages pages);

  // Returns with the pages in memory. Throws kNoRoom, with none pinned, if they cannot be charged.
  void Pin(Pages pages, const CountersPtr& counters);
  void Unpin(Pages pages);

  // Keeps pages that are all in memory there, under no commitment. False, with none lent, if one is not, or
  // if their memory is being waited for. Until it returns them, the borrower charges no memory and waits for
  // nobody, so that every covered charge can still be met.
  bool Lend(Pages pages);
  void Return(Pages pages);

  // Starts to load the first few absent pages of `upcoming`, in place of any asked for before, as far as
  // there is room or spare pages to take it from. It does nothing while pages are coming from the kernel's
  // cache, since mapping one takes less time than waking a thread for it takes from the cores that compute.
  void Prefetch(Pages upcoming, const CountersPtr& counters);
  void CancelPrefetch();

  // Evicts those of `pages` that are spare.
  void EvictIfSpare(Pages pages);

  // Evicts about `bytes` of spare pages, oldest first. If there are none it waits for pages in transit.
  // False if there was neither.
  bool EvictSpare(int64_t bytes);
  // The same, but if there are none it first waits for the pages that are lent.
  bool Recall(int64_t bytes);

  int64_t ResidentBytes(Pages pages) const;
  int64_t resident_bytes() const;
  int64_t pinned_bytes() const;

 private:
  using Lock = std::unique_lock<std::mutex>;

  void Relist(Page& page);
  void Load(Lock& lock, Page& page, Reservation charge, const CountersPtr& counters);
  // Takes adjacent pages of one file.
  void Evict(Lock& lock, std::span<Page> run);
  void Evict(Lock& lock, Page& page) { Evict(lock, {&page, 1}); }
  // Evicts spare pages for all those of `pages` that are absent, at once.
  void MakeRoom(Lock& lock, Pages pages);
  bool EvictSpare(Lock& lock, int64_t bytes);
  void PinOne(Lock& lock, Page& page, const CountersPtr& counters);
  void UnpinOne(Page& page);
  void PrefetchNext(Lock& lock);
  void RunPrefetcher(const std::stop_token& stop);

  MemoryManager& memory_;
  const PageCache page_cache_;

  mutable std::mutex mutex_;  // Guards what follows, and every Page.
  std::condition_variable settled_;
  std::condition_variable_any prefetch_wanted_;
  std::map<FileIdentity, std::weak_ptr<PagedFile>> files_;
  std::list<Page*> spare_;
  std::deque<Page*> to_prefetch_;
  std::vector<Page*> prefetched_;
  CountersPtr prefetch_payer_;
  int64_t loads_since_disk_ = 0;
  int in_transit_ = 0;
  int loans_ = 0;
  int recalls_ = 0;
  int64_t resident_bytes_ = 0;
  int64_t pinned_bytes_ = 0;

  std::vector<std::jthread> prefetchers_;
};

}  // namespace ballast
