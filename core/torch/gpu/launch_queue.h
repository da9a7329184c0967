#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "core/base/digest.h"
#include "core/device/kernel_launcher.h"

namespace ballast {

// Gathers launches into runs, and sends a run that it has seen before as one graph. A run is known by every
// byte of its launches, so a graph always does just what they would. Decoding repeats its runs from token to
// token, since whatever changes is in tables on the device. While the device works on one run, the host
// writes the next.
class LaunchQueue {
 public:
  static constexpr size_t kRunLaunches = 48;
  static constexpr size_t kLeastGraphLaunches = 4;
  // What the driver holds for graphs is part of its headroom.
  static constexpr size_t kMostKeptLaunches = 2048;

  explicit LaunchQueue(KernelLauncher& launcher) : launcher_(launcher) {}

  // It is not sent before Flush().
  void Add(const KernelLaunch& launch);
  bool full() const { return launches_.size() >= kRunLaunches; }
  void Flush();
  // Drops those that have not been sent.
  void Clear();

 private:
  struct Run {
    std::unique_ptr<KernelGraph> graph;  // Null until it comes again.
    size_t launches = 0;
    int64_t last_use = 0;
  };

  void Remember(const Digest& key);

  KernelLauncher& launcher_;
  std::vector<KernelLaunch> launches_;  // Their arguments have only their sizes, until they are sent.
  std::vector<std::byte> arguments_;
  std::map<Digest, Run> runs_;
  size_t kept_launches_ = 0;
  int64_t uses_ = 0;
};

}  // namespace ballast
