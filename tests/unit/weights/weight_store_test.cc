#include "core/weights/weight_store.h"

#include <array>
#include <chrono>
#include <cstring>
#include <thread>

#include "core/base/units.h"
#include "tests/support/fixtures.h"
#include "tests/support/simulated_device.h"

namespace ballast {
namespace {

using testing::ElementsAre;
using testing::Pair;

class Store : public testing::Test {
 protected:
  static constexpr int64_t kRowBytes = 8 * kKiB;
  static constexpr int64_t kRowsInPage = kPageBytes / kRowBytes;

  // A matrix that is whole pages of a file, whose bytes are their page's number.
  WeightEntry Pages(int64_t first, int64_t count, ReadMode reading = ReadMode::kStreamed) const {
    return {Matrix::At(file, first * kPageBytes, Encoding::Opaque(), count * kRowsInPage, kRowBytes),
            reading};
  }

  // Each weight is a layer of its own.
  WeightLayout LayoutOf(std::vector<WeightEntry> weights) const {
    WeightLayout layout{.model = "m", .files = {file}, .weights = std::move(weights)};
    for (WeightId id = 0; id < std::ssize(layout.weights); ++id) layout.layers.push_back({id});
    return layout;
  }

  std::shared_ptr<Gpu> OpenGpu() {
    const DeviceTraits traits{.name = "cuda:0", .capacity = kGiB, .slice_bytes = kPageBytes};
    return std::make_shared<Gpu>(std::make_unique<SimulatedDevice>(traits, 0, /*queues_compute=*/false),
                                 memory, 1, PageCache::kKeep);
  }

  // The first row of each slice, and the page that it comes from.
  static std::vector<std::pair<int64_t, int>> Slices(WeightStore& store, WeightId id) {
    std::vector<std::pair<int64_t, int>> slices;
    store.ForEachSlice(id, [&](const WeightSlice& slice) {
      slices.emplace_back(slice.first_row, static_cast<int>(slice.data[0]));
    });
    return slices;
  }

  // Reading ahead sends no signal, so this looks until the weight is in RAM.
  static bool Arrives(const WeightStore& store, WeightId id) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (std::chrono::steady_clock::now() < deadline) {
      const LayerResidency layer = store.LocateLayers()[id];
      if (layer.in_ram == layer.bytes) return true;
      std::this_thread::yield();
    }
    return false;
  }

  Scratch folder;
  std::shared_ptr<const File> file = std::make_shared<File>(folder.Write("weights", NumberedPages(12)));
  MemoryManager memory{{{"cpu", 256 * kMiB}, {"disk", 0}, {"cuda:0", 64 * kMiB}}};
  Pager pager{memory, PageCache::kKeep};
};

TEST_F(Store, SlicesAreTheSameAtEveryBudget) {
  for (const int64_t budget : {256 * kMiB, Allowances::kWindowBytes}) {
    memory.SetBudget(budget);
    WeightStore store(LayoutOf({Pages(1, 10)}), memory, pager, nullptr);
    const WeightStore::Pass pass = store.Begin({});
    // 1,024 rows would fit, and 960 are whole tiles of the kernels.
    EXPECT_THAT(Slices(store, 0), ElementsAre(Pair(0, 1), Pair(960, 4), Pair(1920, 8)));
  }
}

TEST_F(Store, AMatrixInSeveralRangesReadsAsOneOnEitherDevice) {
  WeightEntry split = Pages(7, 2);
  split.matrix.ranges = {{file, 7 * kPageBytes, kRowsInPage}, {file, 2 * kPageBytes, kRowsInPage}};
  WeightEntry table = split;
  table.reading = ReadMode::kByRow;
  for (const std::shared_ptr<Gpu>& gpu : {std::shared_ptr<Gpu>(), OpenGpu()}) {
    WeightStore store(LayoutOf({split, table}), memory, pager, gpu);
    if (gpu) store.AttachToGpu();
    const WeightStore::Pass pass = store.Begin({});
    EXPECT_THAT(Slices(store, 0), ElementsAre(Pair(0, 7), Pair(kRowsInPage, 2)));
    EXPECT_FALSE(store.Hold(0));

    std::vector<std::byte> row(kRowBytes);
    store.ReadStoredRow(1, kRowsInPage + 1, row.data());
    EXPECT_THAT(row, testing::Each(std::byte{2}));
  }
}

TEST_F(Store, WhatFollowsAStreamedWeightIsReadAheadUnlessItIsOnDemand) {
  WeightStore store(LayoutOf({Pages(0, 1), Pages(1, 1, ReadMode::kOnDemand), Pages(2, 1)}), memory, pager,
                    nullptr);
  {
    const WeightStore::Pass pass = store.Begin({});
    Slices(store, 0);
    EXPECT_TRUE(Arrives(store, 2));
  }
  EXPECT_EQ(store.LocateLayers()[1].in_ram, 0);
}

TEST_F(Store, WantedWeightsAreReadAheadInPlaceOfThoseThatFollow) {
  WeightStore store(LayoutOf({Pages(0, 2), Pages(2, 2), Pages(4, 2), Pages(6, 2, ReadMode::kOnDemand)}),
                    memory, pager, nullptr);
  {
    const WeightStore::Pass pass = store.Begin({.any_order = true});
    store.Want(std::array{1, 3, 0});
    Slices(store, 1);
    EXPECT_TRUE(Arrives(store, 3));
    EXPECT_TRUE(Arrives(store, 0));
  }
  EXPECT_EQ(store.LocateLayers()[2].in_ram, 0);
}

TEST_F(Store, OnceTheWantedWeightsAreReadTheOrderOfUseIsFollowedAgain) {
  WeightStore store(LayoutOf({Pages(0, 1), Pages(1, 1), Pages(2, 1)}), memory, pager, nullptr);
  const WeightStore::Pass pass = store.Begin({.any_order = true});
  store.Want(std::array{1});
  Slices(store, 1);
  Slices(store, 0);
  EXPECT_TRUE(Arrives(store, 2));
}

TEST_F(Store, AnAbandonedPassEndsAtTheNextSliceAndLeavesNothingPinned) {
  WeightStore store(LayoutOf({Pages(0, 12)}), memory, pager, nullptr);
  const WeightStore::Pass pass = store.Begin({});
  int visited = 0;
  const auto read = [&] {
    store.ForEachSlice(0, [&](const WeightSlice&) { ++visited; }, [&] { return visited == 2; });
  };
  EXPECT_THAT(read, FailsWith(ErrorCode::kCancelled, ""));
  EXPECT_EQ(visited, 2);
  EXPECT_EQ(pager.pool().pinned_bytes(), 0);
}

TEST_F(Store, AGpuSkipsTheHeadOrGoesInAnyOrderWhenThePassSaysSo) {
  WeightLayout layout = LayoutOf({Pages(0, 1), Pages(1, 1), Pages(2, 1)});
  layout.head = 2;
  WeightStore store(layout, memory, pager, OpenGpu());
  store.AttachToGpu();
  {
    const WeightStore::Pass pass = store.Begin({.skips_head = true});
    EXPECT_THAT(Slices(store, 1), ElementsAre(Pair(0, 1)));
  }
  EXPECT_EQ(store.LocateLayers()[1].on_gpu, kPageBytes);
  EXPECT_EQ(store.LocateLayers()[2].on_gpu, 0);

  const WeightStore::Pass pass = store.Begin({.any_order = true});
  for (const WeightId id : {2, 0, 1}) EXPECT_THAT(Slices(store, id), ElementsAre(Pair(0, id)));
}

TEST_F(Store, SmallWeightsAreWidenedAsTheirUseSays) {
  const std::array<float, 6> values = {1, 2, 3, 4, 5, 6};
  std::string bytes(2 * values.size(), '\0');
  Narrow(values.data(), std::ssize(values), DType::kBF16, bytes.data());
  const Matrix matrix =
      Matrix::At(std::make_shared<File>(folder.Write("small", bytes)), 0, Encoding::Of(DType::kBF16), 2, 3);
  WeightStore store(LayoutOf({{matrix, ReadMode::kVector, WeightUse::kAboveOne},
                              {matrix, ReadMode::kVector, WeightUse::kByChannel},
                              {.matrix = matrix, .reading = ReadMode::kCopied, .row_scale = 10}}),
                    memory, pager, nullptr);
  EXPECT_THAT(std::vector(store.Vector(0), store.Vector(0) + 6), ElementsAre(2, 3, 4, 5, 6, 7));
  EXPECT_THAT(std::vector(store.Vector(1), store.Vector(1) + 6), ElementsAre(1, 4, 2, 5, 3, 6));
  std::array<float, 3> row{};
  store.ReadRow(2, 1, row.data());
  EXPECT_THAT(row, ElementsAre(40, 50, 60));
}

}  // namespace
}  // namespace ballast
