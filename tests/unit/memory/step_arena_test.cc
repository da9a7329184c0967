#include "core/memory/step_arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <functional>
#include <set>

#include "core/base/units.h"
#include "core/memory/memory_manager.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

struct Allocation {
  std::shared_ptr<std::byte> data;
  int64_t bytes = 0;
  std::byte mark{};
};

// Allocates and frees in an order that scatters the free pages, and returns the peak of live bytes.
int64_t Churn(const std::function<void(const Allocation&)>& allocated) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
  std::vector<Allocation> slots(12);
  int64_t live = 0;
  int64_t peak = 0;
  for (int turn = 0; turn < 400; ++turn) {
    Allocation& slot = slots[random() % slots.size()];
    if (slot.data) {
      EXPECT_EQ(std::count(slot.data.get(), slot.data.get() + slot.bytes, slot.mark), slot.bytes);
      live -= StepArena::Footprint(slot.bytes);
      slot = {};
    }
    const auto bytes = static_cast<int64_t>(random() % (100 * kKiB));
    slot = {Arena::AllocateOnThisThread(bytes), bytes, static_cast<std::byte>(turn)};
    std::fill_n(slot.data.get(), bytes, slot.mark);
    live += StepArena::Footprint(bytes);
    peak = std::max(peak, live);
    allocated(slot);
  }
  return peak;
}

TEST(StepArena, NeedsExactlyThePeakOfLiveBytes) {
  const int64_t peak = Churn([](const Allocation&) {});
  MemoryManager memory(peak);
  for (const int64_t reserved : {peak, peak / 2, int64_t{0}}) {
    StepArena arena(memory.Charge(Purpose::kActivations, reserved));
    const Arena::Use use(arena);
    Churn([](const Allocation&) {});
    EXPECT_EQ(arena.extended_bytes(), peak - reserved);
  }
  EXPECT_EQ(memory.Snapshot().ledger.total().used(), 0);
}

TEST(StepArena, KeepsNoMorePagesThanItIsChargedForAndReturnsThemAll) {
  const int64_t page = StepArena::Footprint(1);
  std::set<std::byte*> touched;
  const auto resident = [&] {
    return page * std::ranges::count_if(touched, [&](std::byte* address) {
             unsigned char bits = 0;
             return mincore(address, page, &bits) == 0 && (bits & 1) != 0;
           });
  };
  const int64_t peak = Churn([](const Allocation&) {});
  MemoryManager memory(peak);
  {
    StepArena arena(memory.Charge(Purpose::kActivations, peak));
    const Arena::Use use(arena);
    Churn([&](const Allocation& made) {
      for (int64_t at = 0; at < made.bytes; at += page) touched.insert(made.data.get() + at);
    });
    EXPECT_THAT(resident(), testing::AllOf(testing::Gt(peak / 2), testing::Le(peak)));
  }
  EXPECT_EQ(resident(), 0);
}

TEST(StepArena, RefusesWhatTheBudgetCannotCoverAndStaysUsable) {
  MemoryManager memory(kMiB);
  StepArena arena(memory.Charge(Purpose::kActivations, kMiB / 2));
  const Arena::Use use(arena);
  EXPECT_THAT([] { Arena::AllocateOnThisThread(2 * kMiB); }, FailsWith(ErrorCode::kNoRoom, "budget"));
  EXPECT_NE(Arena::AllocateOnThisThread(kMiB), nullptr);
  EXPECT_EQ(memory.Snapshot().ledger.total().used(), kMiB);
}

}  // namespace
}  // namespace ballast
