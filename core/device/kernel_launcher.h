#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace ballast {

// One run of one of Ballast's own GPU kernels, which core/torch/kernels has.
struct KernelLaunch {
  uint32_t kernel = 0;
  std::array<uint32_t, 3> blocks{};
  std::span<const std::byte> arguments;
};

// Launches that a device has prepared, so that one call queues them all.
class KernelGraph {
 public:
  virtual ~KernelGraph() = default;
  virtual void Launch() = 0;
};

// Queues kernels on a device's compute stream. Only the thread that drives the device uses it, within a step.
class KernelLauncher {
 public:
  virtual ~KernelLauncher() = default;

  virtual void Launch(const KernelLaunch& launch) = 0;
  // They will run one after another. It copies their arguments.
  virtual std::unique_ptr<KernelGraph> MakeGraph(std::span<const KernelLaunch> launches) = 0;
};

}  // namespace ballast
