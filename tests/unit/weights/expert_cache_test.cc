#include <atomic>
#include <cstring>
#include <filesystem>
#include <future>
#include <thread>

#include "core/base/units.h"
#include "core/kernels/parallel.h"
#include "core/weights/weight_store.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

class ExpertPaging : public testing::TestWithParam<PageCache> {
 protected:
  static constexpr int64_t kLayers = 2;
  static constexpr int32_t kExperts = 12;
  // Together more than the window, and on no block's boundary.
  static constexpr int64_t kRowBytes = 1001;
  static constexpr int64_t kRows = 700;
  static constexpr int64_t kStackBytes = kExperts * kRows * kRowBytes;

  void SetUp() override { SetComputeThreads(1); }  // ThreadSanitizer cannot see OpenMP's barriers.

  // They repeat, but no two matrices start at the same place in the pattern.
  static std::string RandomBytes() {
    constexpr int64_t kPeriod = 10'007;
    std::string bytes(kPeriod, '\0');
    Dice dice(1);
    for (char& byte : bytes) byte = static_cast<char>(dice.Roll(0, 255));
    while (std::ssize(bytes) < 2 * kLayers * kStackBytes) bytes += bytes;
    bytes.resize(2 * kLayers * kStackBytes);
    return bytes;
  }

  WeightLayout Layout() const {
    WeightLayout layout{.model = "m", .files = {file}, .layers = {{}, {}}, .experts = kExperts};
    for (WeightId id = 0; id < 2 * kLayers; ++id) {
      layout.weights.push_back(
          {Matrix::At(file, id * kStackBytes, Encoding::Opaque(), kExperts * kRows, kRowBytes),
           ReadMode::kByExpert});
      if (id % 2 == 0) layout.mixtures.push_back({id / 2, id, id + 1});
    }
    layout.layers.resize(layout.mixtures.size());
    return layout;
  }

  // Routes one token to the `experts`, and checks the bytes of the first `visited` of them.
  void Use(int64_t layer, const std::vector<int32_t>& experts, size_t visited) {
    const auto up = static_cast<WeightId>(2 * layer);
    const auto routed = store.Route(up, experts, std::ssize(experts), experts);
    for (size_t index = 0; index < visited; ++index) {
      for (const ExpertMatrix matrix : {ExpertMatrix::kUp, ExpertMatrix::kDown}) {
        const int64_t offset =
            (up + static_cast<int>(matrix)) * kStackBytes + experts[index] * kRows * kRowBytes;
        routed->ForEachSlice(index, matrix, [&](const WeightSlice& slice) {
          ASSERT_EQ(slice.rows, kRows);
          ASSERT_EQ(std::memcmp(slice.data, content.data() + offset, kRows * kRowBytes), 0);
        });
      }
    }
  }

  const std::vector<int32_t> all = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const std::string content = RandomBytes();
  Scratch folder;
  std::shared_ptr<const File> file = std::make_shared<File>(folder.Write("weights", content));
  MemoryManager memory{64 * kMiB};
  Pager pager{memory, GetParam()};
  WeightStore store{Layout(), memory, pager, nullptr};
};

INSTANTIATE_TEST_SUITE_P(EachPageCache, ExpertPaging, testing::Values(PageCache::kKeep, PageCache::kDrop));

TEST_P(ExpertPaging, ALayerThatIsLeftHalfWayKeepsOnlyTheExpertsThatArrived) {
  const WeightStore::Pass pass = store.Begin({});
  Use(0, all, 3);
  EXPECT_EQ(pager.Report()[0].resident_experts, 3);
  Use(0, all, all.size());
  EXPECT_EQ(pager.Report()[0].expert_hits, 3);
}

TEST_P(ExpertPaging, ExpertsAreLocatedWhileALayerIsComputed) {
  const WeightStore::Pass pass = store.Begin({});
  const std::vector<int32_t> experts = {2, 5};
  Use(0, experts, experts.size());
  const auto routed = store.Route(0, experts, std::ssize(experts), experts);
  const auto layers = std::async(std::launch::async, [&] { return store.LocateLayers(); }).get();
  EXPECT_EQ(std::ranges::count(layers.at(0).experts, kHost), 2);
}

TEST_P(ExpertPaging, AFileThatEndsEarlyNamesTheExpert) {
  const WeightStore::Pass pass = store.Begin({});
  std::filesystem::resize_file(file->path(), 4 * kStackBytes - 5000);
  EXPECT_THAT([&] { Use(1, {2, 11}, 2); }, FailsWith(ErrorCode::kFailedPrecondition, "expert 11 of layer 1"));
  Use(1, {2, 3}, 2);
}

TEST_P(ExpertPaging, AnotherThreadGetsAllTheMemoryThatItHasCommittedAndNoByteIsWrong) {
  std::atomic<int> taken = 0;
  std::atomic<int> passes = 0;
  const std::jthread other([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      // Each pass has the time to fill some slots first.
      if (passes <= taken) {
        std::this_thread::yield();
        continue;
      }
      EXPECT_NO_THROW(memory.Reserve(Purpose::kState, Lifetime::kModel, memory.Snapshot().uncommitted()));
      ++taken;
    }
  });
  while (taken < 6) {
    const WeightStore::Pass pass = store.Begin({.looping = true});
    for (int64_t layer = 0; layer < kLayers; ++layer) Use(layer, all, all.size());
    ++passes;
  }
  const ModelPaging report = pager.Report()[0];
  EXPECT_GT(report.expert_hits, 0);
  EXPECT_LE(memory.Snapshot().ledger.total().peak, 64 * kMiB);
}

}  // namespace

}  // namespace ballast
