#pragma once

#include <cstring>
#include <semaphore>

#include "core/base/units.h"
#include "core/state/activation_cache.h"
#include "core/state/state_cache.h"
#include "core/state/state_pool.h"
#include "tests/support/fixtures.h"

namespace ballast {

// The caches and the pool as the engine puts them together, with room measured in blocks.
struct StateFixture {
  static constexpr BlockShape kShape{.layers = 2, .slab_bytes = 32 * kKiB};
  static constexpr int64_t kBlock = 64 * kKiB;

  // The extra half block is for bookkeeping.
  StateFixture(int64_t memory_blocks, int64_t disk_blocks, std::function<int(int)> sync = fdatasync)
      : memory({{"cpu", memory_blocks * kBlock + kBlock / 2}, {"disk", disk_blocks * kBlock}}),
        spills(folder.path(), memory, [this] { copied.release(); }, std::move(sync)) {
    memory.AddReclaimer(states, MemoryManager::Holding::kCommitted, kDisk);
    for (Reclaimer* reclaimer : std::initializer_list<Reclaimer*>{&cache, &states, &pool})
      memory.AddReclaimer(*reclaimer, MemoryManager::Holding::kCommitted);
  }

  BlockPtr NewBlock() {
    return std::make_shared<StateBlock>(kShape, memory.TryReserve(Purpose::kState, kBlock, true).value());
  }

  // Until no conversation is on its way to the disk.
  void AwaitSpills() {
    for (states.Tend(); !states.HaveLeft(states.departures()); states.Tend()) copied.acquire();
  }

  // Marks the block at `index`, as a step would write it.
  static void Write(SequenceState& state, int64_t index, int64_t mark) {
    state.Update(1, index, index + 1, staging.data(),
                 [&](int64_t /*first*/, auto slabs) { std::memcpy(slabs[0], &mark, sizeof(mark)); });
  }

  static std::vector<int64_t> Marks(SequenceState& state) {
    std::vector<int64_t> marks;
    state.Read(1, 0, state.size() / kBlockTokens, staging.data(), [&](int64_t /*first*/, auto slabs) {
      for (const std::byte* slab : slabs) std::memcpy(&marks.emplace_back(), slab, sizeof(int64_t));
    });
    return marks;
  }

  // Two layers with a KV cache whose blocks have that shape.
  static inline const StateLayout layout{std::vector<StateSpec>(2, KvSpec{.heads = 2, .head_size = 64}),
                                         KvType::kF32};
  static inline std::vector<std::byte> staging = std::vector<std::byte>(layout.staging_bytes());

  Scratch folder;
  MemoryManager memory;
  std::counting_semaphore<> copied{0};
  SpillFolder spills;
  ActivationCache cache{memory};
  StateCache states{memory, spills};
  StatePool pool{memory, spills};
};

}  // namespace ballast
