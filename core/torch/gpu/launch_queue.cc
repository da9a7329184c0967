#include "core/torch/gpu/launch_queue.h"

#include <algorithm>
#include <span>

namespace ballast {

void LaunchQueue::Add(const KernelLaunch& launch) {
  launches_.push_back(launch);
  arguments_.insert(arguments_.end(), launch.arguments.begin(), launch.arguments.end());
}

void LaunchQueue::Clear() {
  launches_.clear();
  arguments_.clear();
}

void LaunchQueue::Remember(const Digest& key) {
  kept_launches_ += launches_.size();
  while (kept_launches_ > kMostKeptLaunches) {
    const auto oldest =
        std::ranges::min_element(runs_, {}, [](const auto& run) { return run.second.last_use; });
    kept_launches_ -= oldest->second.launches;
    runs_.erase(oldest);
  }
  runs_[key] = {.launches = launches_.size(), .last_use = ++uses_};
}

void LaunchQueue::Flush() {
  if (launches_.empty()) return;
  std::span<const std::byte> rest = arguments_;
  Digest key = Digest().WithAll(rest);
  for (KernelLaunch& launch : launches_) {
    launch.arguments = rest.first(launch.arguments.size());
    rest = rest.subspan(launch.arguments.size());
    key = key.WithNumbers(launch.kernel).WithAll(std::span<const uint32_t>(launch.blocks));
  }

  const auto known = runs_.find(key);
  if (known == runs_.end()) {
    if (launches_.size() >= kLeastGraphLaunches) Remember(key);
    for (const KernelLaunch& launch : launches_) launcher_.Launch(launch);
  } else {
    Run& run = known->second;
    run.last_use = ++uses_;
    if (!run.graph) run.graph = launcher_.MakeGraph(launches_);
    run.graph->Launch();
  }
  Clear();
}

}  // namespace ballast
