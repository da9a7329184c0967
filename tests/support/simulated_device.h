#pragma once

#include <array>
#include <deque>
#include <functional>
#include <mutex>
#include <random>
#include <vector>

#include "core/device/accelerator.h"

namespace ballast {

// A GPU in host memory that does all that a real one may. Queued work runs at the last moment, or now and
// then at once; copies between two events land in any order; and new and freed memory is poisoned with NaNs.
class SimulatedDevice : public Accelerator {
 public:
  // Without `queues_compute`, the caller computes as soon as the compute stream has been told what to wait
  // for.
  SimulatedDevice(DeviceTraits traits, uint64_t seed, bool queues_compute);
  ~SimulatedDevice() override;

  // Queues a kernel that reads `buffer`.
  void Launch(const Buffer& buffer, std::function<void()> kernel);
  void SetOthersUse(int64_t bytes);
  // After `skipped` allocations, the next `count` fail.
  void InjectFailures(int64_t skipped, int64_t count);
  // Buffers that were freed while queued work still used them.
  int64_t faults() const;
  int64_t pinned_bytes() const;

  int64_t Footprint(int64_t bytes) const override;
  BufferPtr Allocate(int64_t bytes, BufferUse use) override;
  BufferPtr AllocatePageLocked(int64_t bytes) override;
  void Upload(std::span<const std::byte> from, const Buffer& to, int64_t offset) override;
  void Send(std::span<const std::byte> from, std::byte* to) override;
  void Fetch(const std::byte* from, std::span<std::byte> to) override;
  void Write(std::span<const std::byte> from, const Buffer& to, int64_t offset) override;
  void Read(const Buffer& from, int64_t offset, std::span<std::byte> to) override;
  EventPtr Record(Stream stream) override;
  void Wait(Stream stream, const DeviceEvent& event) override;
  KernelLauncher* kernels() override { return nullptr; }
  void BeginStep() override;
  int64_t EndStep() override;
  void LimitAllocator(int64_t bytes) override;
  void Trim() override;
  AllocatorUsage ReadAllocator() override;
  DriverUsage ReadDriver() override;
  std::optional<std::string> ReadLastingError() override { return std::nullopt; }

  static constexpr int64_t kContextBytes = 4 << 20;

 protected:
  // Count memory as the allocator would. The first is false if there is none to be had.
  bool Take(int64_t bytes);
  void Give(int64_t bytes);

 private:
  class Memory;
  struct Event;
  struct Work {
    std::function<void()> run;  // Empty for an event or a wait.
    std::array<const std::byte*, 2> touches{};
    int64_t awaits = 0;  // Until the other stream has done this much.
  };
  struct Queue {
    std::deque<Work> work;
    int64_t done = 0;

    int64_t queued() const { return done + std::ssize(work); }
  };

  Queue& QueueOf(Stream stream) { return queues_[static_cast<size_t>(stream)]; }
  void CopyInTurn(const std::byte* from, std::span<std::byte> to);
  void RunTo(Stream stream, int64_t position);

  const bool queues_compute_;
  mutable std::mutex mutex_;  // Guards what follows.
  std::mt19937_64 dice_;
  std::array<Queue, 2> queues_;
  AllocatorUsage usage_;
  int64_t limit_;
  int64_t others_ = 0;
  int64_t pinned_ = 0;
  int64_t step_start_ = 0;
  int64_t step_peak_ = 0;
  int64_t allocations_to_skip_ = 0;
  int64_t allocations_to_fail_ = 0;
  int64_t faults_ = 0;
};

}  // namespace ballast
