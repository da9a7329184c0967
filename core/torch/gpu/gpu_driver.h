#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/device/kernel_launcher.h"

namespace ballast {

// The little that LibTorch's device-generic interfaces lack. A kind of GPU needs only this. Thread-safe,
// for a thread whose current device is this one.
class GpuDriver {
 public:
  virtual ~GpuDriver() = default;

  virtual std::string product() const = 0;
  // Whether its fused attention takes bf16.
  virtual bool bf16() const = 0;
  // The allocator fails rather than reserve more than that part of the device.
  virtual void SetMemoryFraction(double fraction) = 0;
  // False if the system refuses. LibTorch's own allocator for it would round sizes up to a power of two.
  virtual bool LockPages(std::span<std::byte> memory) = 0;
  virtual void UnlockPages(std::span<std::byte> memory) = 0;

  // Null if it has none.
  virtual KernelLauncher* kernels() = 0;
  // As Accelerator::ReadLastingError().
  virtual std::optional<std::string> ReadLastingError() const = 0;

  // Call it once, when there is a context, and before any other thread uses the device.
  virtual void FindOwnProcess() = 0;
  // What this process holds there. Nothing if the driver cannot tell, as under WSL.
  virtual std::optional<int64_t> ReadOwnBytes() const = 0;
  // No context takes less than this.
  virtual int64_t least_context() const = 0;
  // How much all processes' use has grown since before this one had a context. Nothing if that is not known.
  virtual std::optional<int64_t> ReadGrowth() const = 0;
};

// It makes no context yet. Null in a build without CUDA.
std::unique_ptr<GpuDriver> OpenCudaDriver(int index);

}  // namespace ballast
