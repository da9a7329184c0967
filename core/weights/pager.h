#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/memory/memory_manager.h"
#include "core/weights/page_pool.h"
#include "core/weights/residency_policy.h"

namespace ballast {

// The most of a weight that is pinned at once. It is fixed, so that answers never depend on the budget.
inline constexpr int64_t kSliceBytes = 8 * kMiB;

// Shares the memory that nothing else needs among the open models, as the residency policy says, and gives
// it back when the MemoryManager asks. Thread-safe. Its lock comes before the pool's.
class Pager final : public Reclaimer {
 public:
  // What one slice can pin, wherever it starts. The pager commits this much, once: one step runs at a time.
  static constexpr int64_t kWindowBytes = kSliceBytes + 2 * kPageBytes;
  // Left out of the shares, for the slice in use and the pages read ahead of it. Nothing is evicted until the
  // room is needed, so models that fit only with it still stay whole.
  static constexpr int64_t kStreamingBytes = 28 * kMiB;

  // An open model's place in the pager. Its pages leave with it.
  class Tenant {
   public:
    // `pages` are the model's, each once, in the order of use. The first `stay` of them and the `copied`
    // bytes are the model's own affair; of the rest, the fraction `offload` never stays.
    Tenant(Pager& pager, const std::string& model, std::vector<Page*> pages, size_t stay, double offload,
           int64_t copied);
    Tenant(const Tenant&) = delete;
    Tenant& operator=(const Tenant&) = delete;
    ~Tenant();

    // Says that the model is about to read its weights, and whether it will do so again right after.
    void BeginPass(bool looping);

    // Says that no more passes are planned.
    void Rest();
    // Gives up its share, and evicts it.
    void Release();

    // The pages of its share.
    PagePool::Pages Kept() const;

    // Its pages that may never stay.
    PagePool::Pages offloaded() const { return PagePool::Pages(ranked_).subspan(keepable_); }
    const PagePool::CountersPtr& counters() const { return counters_; }
    int64_t ResidentBytes() const;

   private:
    friend class Pager;

    // Keeps the longest prefix of `ranked_` that fits `share`.
    void ApplyShare(int64_t share);

    Pager& pager_;
    const std::vector<Page*> pages_;
    const int64_t copied_;
    std::vector<Page*> ranked_;  // The pages that can be evicted, the first to keep first.
    size_t keepable_ = 0;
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
  size_t IndexOf(const Tenant& tenant) const;

  // Takes about `bytes` from the shares. False if they are all gone.
  bool ShrinkShares(int64_t bytes);

  MemoryManager& memory_;
  Commitment window_;
  PagePool pool_;

  mutable std::mutex mutex_;  // Guards what follows, and what each tenant keeps.
  std::vector<Tenant*> tenants_;
  std::vector<Residency> residencies_;  // One for each tenant.
  PagingTable counters_;
  int64_t passes_ = 0;
};

}  // namespace ballast
