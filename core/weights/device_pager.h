#pragma once

#include "core/base/units.h"
#include "core/weights/paging_counters.h"
#include "core/weights/residency_policy.h"
#include "core/weights/uploader.h"

namespace ballast {

// Shares a GPU's spare memory among the models on it, and the host's spare memory among the chunks that are
// left to stream, both as the residency policy says. Weights only ever travel upward: eviction frees them.
//
// The scheduler's thread drives it, and alone charges the GPU. Report(), and reclaiming on the host, are
// thread-safe. Its lock comes before a host copy's.
class DevicePager final : public Reclaimer {
 public:
  // An open model's place in the pager.
  class Tenant {
   public:
    // `chunks` are in the order of use, and outlive it. Of those that do not stay, the fraction `offload` is
    // never kept. `fixed` is what else the model has on the device, for the report.
    Tenant(DevicePager& pager, const std::string& model, std::span<Chunk* const> chunks, double offload,
           int64_t fixed);
    Tenant(const Tenant&) = delete;
    Tenant& operator=(const Tenant&) = delete;
    ~Tenant();

    // Gives the chunks that stay their buffers, under a commitment of the caller's.
    void KeepStaying();
    // Decides what is kept where, before a pass, given whether another will follow it.
    void Settle(bool looping);
    // Ends the uploader's pass over its chunks.
    void EndPass();
    // Uploads the chunks that have buffers, and no others.
    void Fill();
    // Says that no more passes are planned.
    void Rest();
    // Gives up both its shares.
    void Release();
    int64_t ResidentBytes(DeviceId device) const;

   private:
    friend class DevicePager;

    // Each keeps no more than its share: the first of `ranked_` on the device, and the last on the host.
    void ShrinkTo(int64_t share);
    void ShrinkCopiesTo(int64_t share);
    void GrowTo(int64_t share);
    void GrowCopiesTo(int64_t share, bool looping);

    void Evict(Chunk& chunk);
    void DropCopy(Chunk& chunk);
    int64_t FootprintOf(const Chunk& chunk) const { return pager_.device_.Footprint(chunk.bytes); }

    DevicePager& pager_;
    const std::span<Chunk* const> chunks_;
    const int64_t fixed_;
    std::vector<Chunk*> ranked_;  // The chunks that can be evicted, the first to keep first.
    size_t keepable_ = 0;
    size_t kept_ = 0;
    int64_t kept_bytes_ = 0;
    std::atomic<int64_t> resident_ = 0;
    std::atomic<int64_t> copied_bytes_ = 0;
    std::shared_ptr<PagingCounters> counters_;
    std::shared_ptr<PagingCounters> host_counters_;
  };

  DevicePager(Accelerator& device, MemoryManager& memory, int threads, PageCache page_cache);
  ~DevicePager() override;

  Accelerator& device() { return device_; }
  MemoryManager& memory() { return memory_; }
  Uploader& uploader() { return uploader_; }

  // For what a model cannot do without: if the device is full, it sheds and tries once more.
  BufferPtr Allocate(int64_t bytes);
  // Answers a device that had less memory than the ledger thought. It evicts every share, keeps nothing in
  // the next pass, and for a while leaves more room than before.
  void Shed();
  int64_t sheds() const { return sheds_; }

  std::vector<ModelPaging> Report() const;

  int64_t Reclaimable(DeviceId device) const override;
  bool Reclaim(int64_t bytes, DeviceId device) override;

 private:
  size_t IndexOf(const Tenant& tenant) const;
  void AssignDevice(Tenant& tenant, bool looping);
  void AssignHost(Tenant& tenant, bool looping);
  void ReturnFreed();

  Accelerator& device_;
  MemoryManager& memory_;
  Uploader uploader_;
  std::vector<Residency> residencies_;  // One for each tenant.
  bool freed_ = false;                  // The allocator has buffers to give back.
  bool keeps_nothing_ = false;
  int64_t margin_ = 0;
  Clock::time_point margin_ends_;
  std::atomic<int64_t> sheds_ = 0;

  mutable std::mutex mutex_;  // Held to change what follows, and by other threads to read it.
  std::vector<Tenant*> tenants_;
  std::vector<Residency> host_residencies_;
  PagingTable counters_;
  PagingTable host_counters_;
  int64_t passes_ = 0;
};

}  // namespace ballast
