#include "core/memory/heap/heap_meter.h"

#include <sys/mman.h>

#include <array>
#include <cstdlib>
#include <future>
#include <list>
#include <thread>
#include <vector>

#include "core/base/acting_thread.h"
#include "core/base/units.h"
#include "core/memory/heap/team.h"
#include "core/memory/memory_manager.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

// Through which blocks escape, so that the compiler keeps their allocations.
void* volatile escaped_block = nullptr;

void* Escape(void* block) {
  escaped_block = block;
  return block;
}

class MeteredHeap : public testing::Test {
 protected:
  void SetUp() override {
    if (!HeapIsMetered()) GTEST_SKIP() << "a sanitizer has the allocator";
  }

  int64_t Charged() const { return memory.Snapshot().ledger.of(Purpose::kActivations).used(); }
  HeapMeter Open(HeapMeter::Options options = {}) {
    return {memory.Charge(Purpose::kActivations, 0), std::move(options)};
  }

  MemoryManager memory{16 * kMiB};
};

TEST_F(MeteredHeap, EveryRouteIsChargedBeforeItReturns) {
  static constexpr size_t kBytes = 5 * kMiB;
  const auto map = [] {
    return mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  };
  const auto aligned = [] {
    void* block = nullptr;
    return posix_memalign(&block, 64, kBytes) == 0 ? block : nullptr;
  };
  const std::vector<std::pair<void* (*)(), void (*)(void*)>> routes = {
      {[] { return std::malloc(kBytes); }, std::free},
      {[] { return std::calloc(kBytes, 1); }, std::free},
      {[] { return std::realloc(Escape(std::malloc(10)), kBytes); }, std::free},
      {[] { return std::aligned_alloc(4096, kBytes); }, std::free},
      {aligned, std::free},
      {[] { return operator new[](kBytes); }, [](void* block) { operator delete[](block); }},
      {[] { return operator new(kBytes, std::align_val_t{64}); },
       [](void* block) { operator delete(block, std::align_val_t{64}); }},
      {map, [](void* block) { munmap(block, kBytes); }}};
  for (const auto& route : routes) {
    const HeapMeter meter = Open();
    // Together they are past the budget, so each must be credited as it is freed.
    for (int i = 0; i < 5; ++i) {
      int64_t charged = 0;
      WatchHeap([&] {
        void* block = Escape(route.first());
        charged = Charged();
        route.second(block);
      });
      EXPECT_THAT(charged, testing::AllOf(testing::Ge(5 * kMiB), testing::Lt(7 * kMiB)));
    }
  }
  EXPECT_EQ(Charged(), 0);
}

TEST_F(MeteredHeap, OnlyAWatchedCallThatIsNotPausedCounts) {
  const HeapMeter meter = Open();
  std::free(Escape(std::malloc(20 * kMiB)));
  WatchHeap([] {
    const HeapPause pause;
    std::free(Escape(std::malloc(20 * kMiB)));
  });
  EXPECT_EQ(Charged(), 0);
}

TEST_F(MeteredHeap, ThreadsCountIfTheyWereRecruitedOrStartedInACall) {
  const auto charged_for = [&](bool recruited) {
    std::promise<void> go;
    std::optional<Recruitment> recruitment;
    if (recruited) recruitment.emplace();
    std::thread helper([ready = go.get_future()] {
      ready.wait();
      std::free(Escape(std::malloc(5 * kMiB)));
    });
    recruitment.reset();
    const HeapMeter meter = Open();
    WatchHeap([&] {
      go.set_value();
      helper.join();
    });
    return Charged();
  };
  EXPECT_GE(charged_for(true), 5 * kMiB);
  EXPECT_LT(charged_for(false), 2 * kMiB);
  const HeapMeter meter = Open();
  WatchHeap([] { std::thread([] { std::free(Escape(std::malloc(5 * kMiB))); }).join(); });
  EXPECT_GE(Charged(), 5 * kMiB);
}

TEST_F(MeteredHeap, AnotherThreadReclaimsForTheOneThatWaits) {
  struct Cache final : Reclaimer {
    int64_t Reclaimable(DeviceId /*device*/) const override { return held.bytes(); }
    bool Reclaim(int64_t /*bytes*/, DeviceId /*device*/) override {
      thread = std::this_thread::get_id();
      principal = ActingThread();
      return std::exchange(held, {}).bytes() > 0;
    }
    Reservation held;
    std::thread::id thread;
    std::thread::id principal;
  } cache;
  cache.held = memory.Reserve(Purpose::kMetadata, Lifetime::kReclaimable, 12 * kMiB);
  memory.AddReclaimer(cache, MemoryManager::Holding::kCommitted);
  const HeapMeter meter = Open();
  WatchHeap([] { std::free(Escape(std::malloc(8 * kMiB))); });
  EXPECT_EQ(cache.held.bytes(), 0);
  EXPECT_NE(cache.thread, std::this_thread::get_id());
  EXPECT_EQ(cache.principal, std::this_thread::get_id());
}

TEST_F(MeteredHeap, ARefusalFailsTheCallThoughTheLibraryGoesOn) {
  const HeapMeter meter = Open();
  std::array<void*, 3> blocks{};
  const auto call = [&] {
    blocks = {AllocateOrRefuse(kMiB), AllocateOrRefuse(20 * kMiB), AllocateOrRefuse(kMiB)};
  };
  EXPECT_THAT([&] { WatchHeap(call); }, FailsWith(ErrorCode::kNoRoom, "--memory"));
  EXPECT_THAT(blocks, testing::ElementsAre(testing::NotNull(), nullptr, nullptr));
  std::free(blocks[0]);
}

TEST_F(MeteredHeap, SmallBlocksAreStoppedSoonAfterTheBudget) {
  const HeapMeter meter = Open();
  int64_t made = 0;
  const auto fill = [&] {
    std::list<std::array<char, 1000>> nodes;
    for (; made < 100'000; ++made) Escape(&nodes.emplace_back());
  };
  EXPECT_THAT([&] { WatchHeap(fill); }, FailsWith(ErrorCode::kNoRoom, "--memory"));
  EXPECT_THAT(made, testing::AllOf(testing::Gt(14'000), testing::Lt(19'000)));
}

TEST_F(MeteredHeap, NothingIsThrownWhereNothingWouldCatchIt) {
  const HeapMeter meter = Open({.may_throw = [] { return false; }});
  bool finished = false;
  const auto call = [&] {
    operator delete(Escape(operator new(17 * kMiB)));
    finished = true;
  };
  EXPECT_THAT([&] { WatchHeap(call); }, FailsWith(ErrorCode::kNoRoom, "--memory"));
  EXPECT_TRUE(finished);
}

TEST_F(MeteredHeap, ACushionIsChargedFirstAndKeptForWhatCannotFail) {
  const auto cushioned = [](int64_t bytes, const std::function<void()>& call) {
    WatchHeap([&] {
      const HeapCushion cushion(bytes);
      call();
    });
  };
  {
    const HeapMeter meter = Open();
    EXPECT_THAT([&] { cushioned(17 * kMiB, [] { ADD_FAILURE(); }); },
                FailsWith(ErrorCode::kNoRoom, "--memory"));
  }
  HeapMeter meter = Open();
  cushioned(10 * kMiB, [] { std::free(Escape(std::malloc(9 * kMiB))); });
  EXPECT_THAT([&] { cushioned(10 * kMiB, [&] { meter.Draw(7 * kMiB); }); },
              FailsWith(ErrorCode::kNoRoom, "--memory"));
}

}  // namespace
}  // namespace ballast
