#include "core/state/state_layout.h"

#include <gmock/gmock.h>

#include <random>

#include "core/base/units.h"

namespace ballast {
namespace {

TEST(StateLayout, LayersWithEqualSpecsShareAGroup) {
  const KvSpec full{.heads = 2, .head_size = 16};
  const KvSpec sliding{.heads = 2, .head_size = 16, .window = 40};
  const StateLayout layout(std::vector<StateSpec>{sliding, {}, RecurrentSpec{100}, sliding, full, sliding},
                           KvType::kBF16);

  ASSERT_EQ(layout.groups().size(), 3);
  EXPECT_EQ(layout.GroupOf(0).shape.layers, 3);
  EXPECT_EQ(layout.SlotOf(5).group, layout.SlotOf(0).group);
  EXPECT_EQ(layout.SlotOf(5).slab, 2);
  EXPECT_EQ(layout.GroupOf(4).spec, StateSpec(full));
  EXPECT_EQ(layout.bytes_per_token(), 4 * (2 * 2 * 16 * 2));
  EXPECT_EQ(layout.bytes_per_sequence(), 400);
}

TEST(StateLayout, AGroupKeepsTheBlocksThatTheNextTokenSeesAndNoMoreThanItsPeak) {
  for (const int64_t window : {1, 31, 32, 33, 64, 100}) {
    const StateGroup group{.spec = KvSpec{.window = window}};
    for (int64_t size = 0; size < 400; ++size) {
      const int64_t first_seen = std::max<int64_t>(size - (window - 1), 0);
      ASSERT_EQ(group.FirstBlock(size), first_seen / kBlockTokens);
      ASSERT_LE(group.EndBlock(size + 50) - group.FirstBlock(size), group.PeakBlocks(450, 50));
    }
  }
}

// Blocks of several sizes are put into a room in any order, until one does not fit.
TEST(StateLayout, WhatIsWithinARoomsCapacityFitsInAnyOrder) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<StateSpec> specs(1 + random() % 3);
    for (StateSpec& spec : specs) spec = RecurrentSpec{static_cast<int64_t>(1 + random() % 9) * 16 * kKiB};
    const StateLayout layout(specs, KvType::kF32);
    const auto room = static_cast<int64_t>(random() % (4 * kMiB));

    int64_t filled = 0;
    while (true) {
      const int64_t block = layout.groups()[random() % layout.groups().size()].shape.block_charge();
      if (filled + block > room) break;
      filled += block;
    }
    const int64_t capacity = layout.Capacity(kHost, room);
    ASSERT_LE(capacity, filled);
    if (layout.groups().size() == 1) {
      ASSERT_EQ(capacity, filled);
    }
    ASSERT_LE(layout.RoomFor(capacity), room);
    ASSERT_GT(layout.RoomFor(capacity + 1), room);
  }
}

}  // namespace
}  // namespace ballast
