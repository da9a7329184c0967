#include <cstring>

#include "core/base/units.h"
#include "core/kernels/parallel.h"
#include "core/weights/weight_store.h"
#include "tests/support/fixtures.h"
#include "tests/support/simulated_device.h"

namespace ballast {
namespace {

// The parameter says whether the model is on a GPU.
class PlanesOfSlices : public testing::TestWithParam<bool> {
 protected:
  static constexpr int64_t kRowBytes = 4099;
  static constexpr int64_t kRowsSharingScales = 128;
  static constexpr int64_t kWholeRows = 5;

  void SetUp() override { SetComputeThreads(1); }  // ThreadSanitizer cannot see OpenMP's barriers.

  // They repeat, with a period that no size here divides.
  static std::string Pattern(int64_t bytes, uint64_t seed) {
    std::string pattern(10'007, '\0');
    Dice dice(seed);
    for (char& byte : pattern) byte = static_cast<char>(dice.Roll(0, 255));
    while (std::ssize(pattern) < bytes) pattern += pattern;
    pattern.resize(bytes);
    return pattern;
  }

  // `count` matrices of `rows`, with planes in another file: one whose rows are shared, and which crosses a
  // page's edge; one that is needed whole; and one with a row for each row.
  Matrix::Range RangeOf(int64_t rows, int64_t shift, int64_t count = 1) const {
    return {
        values_file,
        shift,
        count * rows,
        {{PlaneRole::kScales,
          planes_file,
          kPageBytes - 999 + shift,
          count * CeilDiv(rows, kRowsSharingScales),
          {.row_bytes = 302, .rows_sharing = kRowsSharingScales}},
         {PlaneRole::kZeros, planes_file, 2 * kPageBytes + shift, count * kWholeRows, {.row_bytes = 77}},
         {PlaneRole::kGroups, planes_file, 3 + shift, count * rows, {.row_bytes = 32, .rows_sharing = 1}}}};
  }

  static WeightEntry EntryOf(std::vector<Matrix::Range> ranges, ReadMode reading) {
    int64_t rows = 0;
    for (const Matrix::Range& range : ranges) rows += range.rows;
    return {{&Encoding::Opaque(), rows, kRowBytes, std::move(ranges)}, reading};
  }

  std::unique_ptr<WeightStore> Open(WeightLayout layout) {
    std::shared_ptr<Gpu> gpu;
    if (GetParam()) {
      const DeviceTraits traits{.name = "cuda:0", .capacity = kGiB, .slice_bytes = kPageBytes};
      gpu = std::make_shared<Gpu>(std::make_unique<SimulatedDevice>(traits, 0, /*queues_compute=*/false),
                                  memory, 1, PageCache::kKeep);
    }
    layout.model = "m";
    layout.files = {values_file, planes_file};
    auto store = std::make_unique<WeightStore>(std::move(layout), memory, pager, gpu);
    if (gpu) store->AttachToGpu();
    return store;
  }

  // The slice starts at `first` of the matrix that is the `index` of `count` in its range.
  void ExpectWhole(const WeightSlice& slice, const Matrix::Range& range, int64_t first, int64_t index = 0,
                   int64_t count = 1) const {
    const int64_t offset = range.offset + (index * range.rows / count + first) * kRowBytes;
    ASSERT_EQ(std::memcmp(slice.data, &values[offset], slice.rows * kRowBytes), 0);
    for (const Plane& plane : range.planes) {
      const auto [row_bytes, sharing] = std::pair(plane.form.row_bytes, plane.form.rows_sharing);
      const char* own = &planes[plane.offset + index * plane.bytes() / count];
      for (int64_t row = 0; row < slice.rows; ++row) {
        // A reader may narrow a slice further.
        const PlaneSlice part = slice.Narrow(row / 2, slice.rows - row / 2, kRowBytes).planes[plane.role];
        const char* expected = own + (sharing == 0 ? 0 : (first + row) / sharing * row_bytes);
        ASSERT_LT(part.IndexFor(row - row / 2), part.rows);
        ASSERT_EQ(
            std::memcmp(part.RowFor(row - row / 2), expected, (sharing == 0 ? kWholeRows : 1) * row_bytes),
            0);
        if (slice.buffer != nullptr) {
          ASSERT_EQ(part.data, slice.buffer->data() + part.offset);
        }
      }
    }
  }

  const std::string values = Pattern(20 * kMiB, 1);
  const std::string planes = Pattern(5 * kMiB, 2);
  Scratch folder;
  std::shared_ptr<const File> values_file = std::make_shared<File>(folder.Write("values", values));
  std::shared_ptr<const File> planes_file = std::make_shared<File>(folder.Write("planes", planes));
  MemoryManager memory{{{"cpu", 128 * kMiB}, {"disk", 0}, {"cuda:0", 64 * kMiB}}};
  Pager pager{memory, PageCache::kKeep};
};

INSTANTIATE_TEST_SUITE_P(EachDevice, PlanesOfSlices, testing::Bool());

TEST_P(PlanesOfSlices, ComeWithEachSliceOfAMatrixWithinTheWindow) {
  const std::vector ranges = {RangeOf(4500, 1), RangeOf(300, 12'345)};
  const auto store = Open({.weights = {EntryOf(ranges, ReadMode::kStreamed)}, .layers = {{0}}});
  if (!GetParam()) memory.SetBudget(Allowances::kWindowBytes + store->held_bytes());
  int64_t rows = 0;
  int slices = 0;
  {
    const WeightStore::Pass pass = store->Begin({});
    store->ForEachSlice(0, [&](const WeightSlice& slice) {
      EXPECT_EQ(slice.first_row, rows);
      const bool second = rows >= ranges[0].rows;
      ExpectWhole(slice, ranges[second ? 1 : 0], second ? rows - ranges[0].rows : rows);
      rows += slice.rows;
      ++slices;
    });
  }
  EXPECT_EQ(rows, 4800);
  EXPECT_GE(slices, 4);
  const LayerResidency layer = store->LocateLayers()[0];
  EXPECT_EQ(layer.bytes, 4800 * (kRowBytes + 32) + (36 + 3) * 302 + 2 * kWholeRows * 77);
  EXPECT_EQ(layer.on_gpu, GetParam() ? layer.bytes : 0);
}

TEST_P(PlanesOfSlices, ComeWithExpertsWhetherTheyAreKeptOrPass) {
  constexpr int32_t kCount = 3;
  constexpr int64_t kRows = 1100;  // Two slices.
  const std::vector<int32_t> all = {0, 1, 2};
  // Each expert has two ranges of `up`, and a run of the one range of `down`.
  std::vector<Matrix::Range> up;
  up.reserve(size_t{2} * kCount);
  for (int64_t i = 0; i < int64_t{2} * kCount; ++i) up.push_back(RangeOf(200, 1001 * i));
  const Matrix::Range down = RangeOf(kRows, 7, kCount);

  for (const double offload : {0.0, 1.0}) {
    const auto store =
        Open({.weights = {EntryOf(up, ReadMode::kByExpert), EntryOf({down}, ReadMode::kByExpert)},
              .layers = {{}},
              .mixtures = {{0, 0, 1}},
              .experts = kCount,
              .offload = offload});
    for (const bool again : {false, true}) {
      const WeightStore::Pass pass = store->Begin({.looping = true});
      const auto routed = store->Route(0, all, kCount, all);
      for (int32_t expert = 0; expert < kCount; ++expert) {
        EXPECT_EQ(routed->resident(expert), again && offload == 0);
        int64_t rows = 0;
        routed->ForEachSlice(expert, ExpertMatrix::kUp, [&](const WeightSlice& slice) {
          ExpectWhole(slice, up[int64_t{2} * expert + slice.first_row / 200], 0);
          rows += slice.rows;
        });
        routed->ForEachSlice(expert, ExpertMatrix::kDown, [&](const WeightSlice& slice) {
          ExpectWhole(slice, down, slice.first_row, expert, kCount);
          rows += slice.rows;
        });
        EXPECT_EQ(rows, 400 + kRows);
      }
    }
  }
}

}  // namespace
}  // namespace ballast
