#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <span>

#include "core/device/kernel_launcher.h"
#include "tests/support/host_threads.h"

namespace ballast {

// Runs the GPU's kernels on the host, at once, from their own source. Blocks run in a shuffled order, and
// each begins with NaNs in its shared memory.
class HostKernels final : public KernelLauncher {
 public:
  explicit HostKernels(uint32_t seed) : dice_(seed) {}

  void Launch(const KernelLaunch& launch) override;
  std::unique_ptr<KernelGraph> MakeGraph(std::span<const KernelLaunch> launches) override;

  // For planting faults. If it is set, it is asked at each barrier, with the kernel's number.
  std::function<bool(uint32_t kernel, const std::source_location& site)> barrier_holds;

 private:
  std::minstd_rand dice_;
};

}  // namespace ballast
