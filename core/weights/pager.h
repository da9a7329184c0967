#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/memory/allowances.h"
#include "core/memory/memory_manager.h"
#include "core/weights/page_pool.h"
#include "core/weights/share_table.h"

namespace ballast {

// The most of a weight that is pinned at once. It is fixed, so that answers never depend on the budget.
inline constexpr int64_t kSliceBytes = 8 * kMiB;
// The pager commits the window once. A step that runs beside another device's brings its own.
static_assert(Allowances::kWindowBytes >= kSliceBytes + 2 * kPageBytes);

// Shares the memory that nothing else needs among the open models, as the residency policy says, and gives
// it back when the MemoryManager asks. Thread-safe. Its lock comes before the pool's.
class Pager final : public Reclaimer {
 public:
  // The part of one open model that stays in RAM. Its pages leave with it.
  class Share final : private ShareTable::Holder {
   public:
    // `pages` are the model's, each once, in the order of use. The first `stay` of them and the `copied`
    // bytes are the model's own affair; of the rest, the fraction `offload` never stays. A mixture's
    // `experts` outlive it, and have what is left of the share once it has all those pages.
    Share(Pager& pager, const std::string& model, std::vector<Page*> pages, size_t stay, double offload,
          int64_t copied, ExpertCache* experts);
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() override;

    // Says that the model is about to read its weights, and whether it will do so again right after.
    void BeginPass(bool looping);

    // As ShareTable::BeginDrafting().
    void BeginDrafting();
    // Says that no more passes are planned.
    void Rest();
    // Gives up its share, and evicts it.
    void Release();

    // The pages of its share.
    PagePool::Pages Kept() const;

    // Its pages that may never stay.
    PagePool::Pages offloaded() const { return PagePool::Pages(ranked_).subspan(keepable_.count); }
    const PagePool::CountersPtr& counters() const { return counters_; }
    int64_t resident_bytes() const override;

   private:
    int64_t kept_bytes() const override;
    const ExpertCache* experts() const override { return experts_; }
    // These two keep a prefix of `ranked_`, the longest that fits `share`.
    void ShrinkTo(int64_t share) override;
    void GrowTo(int64_t share);

    Pager& pager_;
    const std::vector<Page*> pages_;
    const int64_t copied_;
    ExpertCache* const experts_;
    std::vector<Page*> ranked_;  // The pages that can be evicted, the first to keep first.
    Keepable keepable_;
    size_t kept_ = 0;
    int64_t kept_bytes_ = 0;
    PagePool::CountersPtr counters_;
  };

  Pager(MemoryManager& memory, PageCache page_cache);
  ~Pager() override;

  PagePool& pool() { return pool_; }

  std::vector<ModelPaging> Report() const;

  int64_t Reclaimable(DeviceId device) const override;
  bool Reclaim(int64_t bytes, DeviceId device) override;

 private:
  // Takes about `bytes` from the shares. False if they are all gone.
  bool ShrinkShares(int64_t bytes);
  // What the open mixtures' experts take, apart from those that stay.
  int64_t ExpertBytes() const;

  MemoryManager& memory_;
  Commitment window_;
  PagePool pool_;

  mutable std::mutex mutex_;  // Guards the table, and what each share keeps.
  ShareTable shares_{kHost};
};

}  // namespace ballast
