#include "core/formats/reordering.h"

#include <array>
#include <numeric>

#include "core/base/units.h"
#include "core/weights/weight_store.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

TEST(Reordering, RestoresInPlaceWhatItSaysIsStored) {
  // The last needs more than one strip of each run.
  for (const Reordering& order :
       {Reordering(), Reordering{0, 3, 2, 13, 1}, Reordering{5, 2, 3, 4, 7}, Reordering{9, 1, 16, 3, 400}}) {
    std::vector<float> values(order.end() + 4);
    std::iota(values.begin(), values.end(), 0);
    order.Restore(values.data());
    for (int64_t i = 0; i < std::ssize(values); ++i) ASSERT_EQ(values[i], order.Stored(i));
    order.Inverse().Restore(values.data());
    EXPECT_TRUE(std::ranges::is_sorted(values));
  }
}

class ReorderedCopies : public testing::Test {
 protected:
  template <typename Value, size_t kSize>
  Matrix Write(const std::array<Value, kSize>& values, const Encoding& encoding, int64_t lines,
               int64_t width) {
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), sizeof(values));
    return Matrix::At(std::make_shared<File>(folder.Write("weights", bytes)), 0, encoding, lines, width);
  }

  Scratch folder;
  MemoryManager memory{64 * kMiB};
  Pager pager{memory, PageCache::kKeep};
};

TEST_F(ReorderedCopies, HaveTheNetworksOrderAndArePreparedOnce) {
  Matrix matrix =
      Write(std::to_array<float>({0, 1, 10, 11, 20, 21, 30, 31}), Encoding::Of(DType::kF32), 4, 2);
  matrix.line_order = {0, 1, 2, 2, 1};
  Matrix wide = matrix;
  wide.lines = wide.ranges[0].rows = 1;
  wide.width = 8;
  wide.line_order = {};
  wide.column_order = {1, 1, 2, 3, 1};
  WeightStore store(
      {.weights =
           {{matrix, ReadMode::kVector, WeightUse::kAboveOne},
            {.matrix = matrix, .reading = ReadMode::kVector, .use = WeightUse::kDecay, .prepared = true},
            {matrix, ReadMode::kByRow},
            {wide, ReadMode::kVector, WeightUse::kVector},
            {wide, ReadMode::kCopied}}},
      memory, pager, nullptr);
  const auto vector_of = [&](WeightId id) { return std::vector(store.Vector(id), store.Vector(id) + 8); };
  EXPECT_THAT(vector_of(0), testing::ElementsAre(1, 2, 21, 22, 11, 12, 31, 32));
  EXPECT_THAT(vector_of(1), testing::ElementsAre(0, 20, 10, 30, 1, 21, 11, 31));
  EXPECT_THAT(vector_of(3), testing::ElementsAre(0, 1, 11, 21, 10, 20, 30, 31));
  std::vector<float> row(2);
  store.ReadRow(2, 1, row.data());
  EXPECT_THAT(row, testing::ElementsAre(20, 21));
  row.resize(8);
  store.ReadRow(4, 0, row.data());
  EXPECT_EQ(row, vector_of(3));
}

TEST_F(ReorderedCopies, MayBeQuantized) {
  // One block of Q8_0, with a scale of 2.
  std::array<int8_t, 34> block = {0, 0x40};
  std::iota(block.begin() + 2, block.end(), -5);
  WeightStore store({.weights = {{Write(block, Encoding::Of(BlockType::kQ80), 32, 1), ReadMode::kVector,
                                  WeightUse::kAboveOne}}},
                    memory, pager, nullptr);
  for (int i = 0; i < 32; ++i) EXPECT_EQ(store.Vector(0)[i], 2 * (i - 5) + 1);
}

}  // namespace
}  // namespace ballast
