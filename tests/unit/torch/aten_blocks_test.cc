#include "core/torch/aten_blocks.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>

#include <algorithm>
#include <cmath>

#include "core/torch/aten_reordering.h"
#include "core/torch/views.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

TEST(AtenBlocks, DecodeAsTheCpuDoes) {
  constexpr int64_t kBlocks = 300;
  Dice dice(1);
  for (const BlockTypeShape& shape : kBlockShapes) {
    std::vector<std::byte> blocks(kBlocks * shape.bytes);
    for (std::byte& byte : blocks) byte = static_cast<std::byte>(dice.Roll(0, 255));
    std::vector<float> expected(kBlocks * shape.width);
    DecodeBlocks(shape.type, blocks.data(), std::ssize(expected), expected.data());

    const at::Tensor found = DecodeBlockTensor(shape.type, ViewOf(std::span(blocks)).view({kBlocks, -1}));
    ASSERT_EQ(found.sizes(), at::IntArrayRef({kBlocks, shape.width})) << shape.name;
    for (int64_t block = 0; block < kBlocks; ++block) {
      const std::span own = std::span(expected).subspan(block * shape.width, shape.width);
      if (!std::ranges::all_of(own, [](float value) { return std::isfinite(value); })) continue;
      // Only one of them fuses the product with the sum.
      const float tolerance =
          0x1p-22F * std::abs(std::ranges::max(own, {}, [](float value) { return std::abs(value); }));
      for (int64_t i = 0; i < shape.width; ++i)
        ASSERT_NEAR(found.const_data_ptr<float>()[block * shape.width + i], own[i], tolerance) << shape.name;
    }
  }
}

TEST(AtenReordering, RestoresColumnsAndKeepsThoseAround) {
  const Reordering order{3, 2, 3, 4, 5};
  const int64_t width = order.end() + 2;
  const at::Tensor stored = at::arange(2 * width, at::kFloat).view({2, width});
  const at::Tensor sum = at::ones({2, width + 7}).narrow(1, 0, width);
  RestoreColumns(stored, order, sum, /*overwrite=*/false);
  for (int64_t i = 0; i < width; ++i) ASSERT_EQ(sum[1][i].item<float>(), 1 + width + order.Stored(i));
  EXPECT_TRUE(InStoredOrder(sum, order, at::kFloat).equal(stored.add(1)));
}

}  // namespace
}  // namespace ballast
