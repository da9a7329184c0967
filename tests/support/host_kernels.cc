#include "tests/support/host_kernels.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <stdexcept>
#include <vector>

#include "core/torch/kernels/all_kernels.h"

namespace ballast {
namespace {

constexpr size_t kMostSharedBytes = 48 << 10;
constexpr size_t kMostArgumentBytes = 4 << 10;

struct HostTable {
  struct Entry {
    int threads;
    size_t argument_bytes;
    size_t shared_bytes;
    void (*run)(const void* arguments, void* shared);
  };

  HostTable() { gpu::AddAllKernels(*this); }

  template <typename Kernel>
  static void Run(const void* arguments, void* shared) {
    static_assert(sizeof(typename Kernel::Shared) <= kMostSharedBytes);
    static_assert(sizeof(typename Kernel::Arguments) <= kMostArgumentBytes);
    Kernel::Run(*static_cast<const Kernel::Arguments*>(arguments), *static_cast<Kernel::Shared*>(shared));
  }

  template <typename... Kernels>
  void Add() {
    (entries.emplace(Kernels::kId.number(), Entry{Kernels::kThreads, sizeof(typename Kernels::Arguments),
                                                  sizeof(typename Kernels::Shared), Run<Kernels>}),
     ...);
  }

  std::map<uint32_t, Entry> entries;
};

class HostGraph final : public KernelGraph {
 public:
  HostGraph(KernelLauncher& launcher, std::span<const KernelLaunch> launches)
      : launcher_(launcher), launches_(launches.begin(), launches.end()) {
    for (KernelLaunch& launch : launches_)
      launch.arguments = arguments_.emplace_back(launch.arguments.begin(), launch.arguments.end());
  }

  void Launch() override {
    for (const KernelLaunch& launch : launches_) launcher_.Launch(launch);
  }

 private:
  KernelLauncher& launcher_;
  std::vector<KernelLaunch> launches_;
  std::vector<std::vector<std::byte>> arguments_;
};

}  // namespace

void HostKernels::Launch(const KernelLaunch& launch) {
  static const HostTable table;
  const HostTable::Entry& entry = table.entries.at(launch.kernel);
  const auto [across, down, deep] = launch.blocks;
  if (launch.arguments.size() != entry.argument_bytes || std::min({across, down, deep}) == 0 ||
      std::max(down, deep) > 65535)
    throw std::invalid_argument("a GPU would refuse this launch");

  std::vector<gpu::BlockPlace> places;
  places.reserve(size_t{across} * down * deep);
  for (uint32_t i = 0; i < across * down * deep; ++i) {
    places.push_back({static_cast<int>(i % across), static_cast<int>(i / across % down),
                      static_cast<int>(i / across / down)});
  }
  std::ranges::shuffle(places, dice_);
  alignas(16) std::array<std::byte, kMostSharedBytes> shared;
  const std::function<void()> body = [&] { entry.run(launch.arguments.data(), shared.data()); };
  BarrierRule holds;
  if (barrier_holds)
    holds = [&](const std::source_location& site) { return barrier_holds(launch.kernel, site); };
  for (const gpu::BlockPlace& place : places) {
    std::memset(shared.data(), 0xFF, entry.shared_bytes);
    RunBlock(entry.threads, place, body, dice_, holds);
  }
}

std::unique_ptr<KernelGraph> HostKernels::MakeGraph(std::span<const KernelLaunch> launches) {
  return std::make_unique<HostGraph>(*this, launches);
}

}  // namespace ballast
