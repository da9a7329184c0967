#pragma once

#include <atomic>
#include <optional>
#include <thread>

#include "core/base/units.h"
#include "core/weights/paging_counters.h"
#include "core/weights/share_table.h"
#include "core/weights/uploader.h"

namespace ballast {

// Shares a GPU's spare memory among the models on it, and the host's spare memory among the chunks that are
// left to stream, both as the residency policy says. Weights only ever travel upward: eviction frees them.
//
// One thread drives it at a time: the device's worker during a Step, and otherwise the scheduler's. Closing
// an idle model, Rest(), Release(), Report() and reclaiming are thread-safe. Its lock comes before a host
// copy's.
class DevicePager final : public Reclaimer {
 public:
  // The parts of one open model that stay on the GPU, and in page-locked copies on the host.
  class Share {
   public:
    // `chunks` are in the order of use, and outlive it. Of those that do not stay, the fraction `offload` is
    // never kept. `fixed` is what else the model has on the device, for the report. A mixture's `experts`
    // outlive it, and have what is left of its share of the device.
    Share(DevicePager& pager, const std::string& model, std::span<Chunk* const> chunks, double offload,
          int64_t fixed, ExpertCache* experts);
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share();

    // Gives the chunks that stay their buffers, under a commitment of the caller's.
    void KeepStaying();
    // Decides what is kept where, before a pass, given whether another will follow it.
    void Settle(bool looping);
    // Ends the uploader's pass over its chunks.
    void EndPass();
    // Uploads the chunks that have buffers, and no others.
    void Fill();
    // Takes its share of the device and fills it, for weights that are read outside any pass.
    void Keep(bool looping);
    // Says that no more passes are planned.
    void Rest();
    // Gives up both its shares.
    void Release();
    int64_t ResidentBytes(DeviceId device) const;

   private:
    // The first of `ranked_` are kept on the device.
    struct OnDevice final : ShareTable::Holder {
      explicit OnDevice(Share& of) : owner(of) {}
      int64_t kept_bytes() const override;
      int64_t resident_bytes() const override { return owner.ResidentBytes(owner.pager_.device_.id()); }
      const ExpertCache* experts() const override { return owner.experts_; }
      void ShrinkTo(int64_t share) override;
      Share& owner;
    };
    // The last are copied to the host.
    struct OnHost final : ShareTable::Holder {
      explicit OnHost(Share& of) : owner(of) {}
      int64_t kept_bytes() const override { return owner.copied_bytes_; }
      int64_t resident_bytes() const override { return owner.copied_bytes_; }
      void ShrinkTo(int64_t share) override;
      Share& owner;
    };

    void SettleDevice(bool looping);
    void SettleHost(bool looping);
    void GrowTo(int64_t share);
    void GrowCopiesTo(int64_t share, bool looping);

    void Evict(Chunk& chunk);
    void DropCopy(Chunk& chunk);
    int64_t FootprintOf(const Chunk& chunk) const { return pager_.device_.Footprint(chunk.bytes); }

    DevicePager& pager_;
    const std::span<Chunk* const> chunks_;
    const int64_t fixed_;
    ExpertCache* const experts_;
    std::vector<Chunk*> ranked_;  // The chunks that can be evicted, the first to keep first.
    Keepable keepable_;
    size_t kept_ = 0;
    int64_t kept_bytes_ = 0;
    std::atomic<int64_t> resident_ = 0;
    std::atomic<int64_t> copied_bytes_ = 0;
    std::shared_ptr<PagingCounters> counters_;
    std::shared_ptr<PagingCounters> host_counters_;
    OnDevice on_device_{*this};
    OnHost on_host_{*this};
  };

  // While it lives, the device's weights are evicted only for the thread that made it, since its work is
  // queued.
  class Step {
   public:
    explicit Step(DevicePager& pager);
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step();

   private:
    DevicePager& pager_;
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
  // What the shares may take of the device in the next pass. After Shed() that is nothing, once.
  int64_t TakeDeviceCapacity();
  void ReturnFreed();

  Accelerator& device_;
  MemoryManager& memory_;
  Uploader uploader_;
  std::atomic<bool> freed_ = false;  // The allocator has buffers to give back.
  bool keeps_nothing_ = false;
  int64_t margin_ = 0;
  Clock::time_point margin_ends_;
  std::atomic<int64_t> sheds_ = 0;

  mutable std::mutex mutex_;  // Guards what follows.
  std::optional<std::thread::id> stepping_;
  ShareTable device_shares_{device_.id()};
  ShareTable host_shares_{kHost};
};

}  // namespace ballast
