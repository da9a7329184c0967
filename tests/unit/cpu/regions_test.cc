#include <deque>

#include "core/base/passing.h"
#include "core/catalog/placed_network.h"
#include "core/cpu/cpu_backend.h"
#include "core/cpu/cpu_linears.h"
#include "core/kernels/parallel.h"
#include "core/tasks/generate/sequence.h"
#include "tests/support/job_fixture.h"
#include "tests/support/random_blocks.h"
#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

class Regions : public JobFixture {
 protected:
  void SetUp() override {
#ifdef __SANITIZE_THREAD__
    GTEST_SKIP() << "it cannot see OpenMP's barriers";
#endif
    SetComputeThreads(3);
  }
  void TearDown() override {
    SetComputeThreads(threads_before);
    SetPassingOnThisThread(nullptr);
  }

  // A random matrix in a file of its own, with four slices or so.
  WeightEntry Random(const Encoding& encoding, int64_t lines, int64_t width) {
    std::string bytes(encoding.Bytes(lines, width), '\0');
    // With two bits of each byte clear, every f32, bf16 and f16 is small and finite.
    for (char& byte : bytes) byte = static_cast<char>((dice.Roll(0, 255) & 0xB3) | 0x30);
    if (const BlockType* type = encoding.blocks())
      FillWithBlocks(*type, std::as_writable_bytes(std::span(bytes)));
    const auto file = std::make_shared<File>(state.Write(Format("matrix{}", ++files), bytes));
    return {.matrix = Matrix::At(file, 0, encoding, lines, width), .slice_bytes = std::ssize(bytes) / 4};
  }

  // Returns how many regions the layers take once they are in memory. That changes no bit of what each gives
  // when it is streamed by itself.
  int64_t CountResident(std::vector<WeightEntry> entries, int64_t tokens, bool input_major = false) {
    std::vector<LinearSpec> linears;
    for (const WeightEntry& entry : entries) {
      const bool by_input = input_major || entry.matrix.encoding->input_major;
      linears.push_back({.weight = static_cast<WeightId>(linears.size()),
                         .inputs = by_input ? entry.matrix.lines : entry.matrix.width,
                         .outputs = by_input ? entry.matrix.width : entry.matrix.lines,
                         .input_major = input_major});
    }
    WeightLayout layout{.model = "m", .weights = std::move(entries), .offload = 1};
    const RandomRows x(dice, tokens, linears[0].inputs);
    std::deque<RandomRows> expected;
    {
      WeightStore streamed(layout, memory, pager, nullptr);
      const WeightStore::Pass pass = streamed.Begin({});
      for (const LinearSpec& linear : linears) {
        const Rows& y = expected.emplace_back(dice, tokens, linear.outputs, 0).rows;
        MultiplyOnCpu(streamed, {&linear, 1}, x.rows, {&y, 1}, {.overwrite = true}, Bf16Products::kWidened);
      }
    }

    layout.offload = 0;
    WeightStore resident(layout, memory, pager, nullptr);
    resident.LoadShare();
    const WeightStore::Pass pass = resident.Begin({});
    std::deque<RandomRows> found;
    std::vector<Rows> ys;
    ys.reserve(linears.size());
    for (const LinearSpec& linear : linears)
      ys.push_back(found.emplace_back(dice, tokens, linear.outputs, 0).rows);
    const int64_t before = ParallelRegions();
    MultiplyOnCpu(resident, linears, x.rows, ys, {.overwrite = true}, Bf16Products::kWidened);
    for (size_t i = 0; i < linears.size(); ++i) EXPECT_TRUE(found[i].values == expected[i].values) << i;
    return ParallelRegions() - before;
  }

  const int threads_before = ComputeThreads();
  Dice dice{1};
  int files = 0;
};

TEST_F(Regions, ResidentLayersOfOneInputAreOneRegionInEveryEncoding) {
  for (const Encoding* encoding :
       {&Encoding::Of(DType::kBF16), &Encoding::Of(Quantization::kInt8), &Encoding::Of(Quantization::kInt4),
        &Encoding::Of(BlockType::kQ4K), &Encoding::Of(BlockType::kQ80)}) {
    for (const int64_t tokens : {1, 5, 16}) {
      SCOPED_TRACE(Format("{} tokens of {}", tokens, encoding->name));
      EXPECT_EQ(CountResident({Random(*encoding, 448, 512), Random(*encoding, 192, 512)}, tokens), 1);
    }
  }
}

TEST_F(Regions, AnInputMajorMatrixAddsItsSlicesInOrder) {
  const Encoding& f32 = Encoding::Of(DType::kF32);
  for (const int64_t tokens : {1, 16})
    EXPECT_EQ(CountResident({Random(f32, 333, 500), Random(f32, 333, 70)}, tokens, /*input_major=*/true), 1);
}

TEST_F(Regions, PlanesAreReadWhereTheyLie) {
  for (const Packing packing : {Packing::kInt8, Packing::kGptq4}) {
    const auto with_planes = [&](int64_t lines) {
      WeightEntry entry = Random(Encoding::Of(packing), lines, 512);
      const bool by_input = entry.matrix.encoding->input_major;
      // GPTQ has a row of scales and of zero points for each 40 inputs, so slices begin within groups.
      const auto add = [&](PlaneRole role, int64_t row_bytes, PlaneElement element) {
        const int64_t rows = by_input ? CeilDiv(lines, 40) : lines;
        const Matrix stored = Random(Encoding::Opaque(), rows, row_bytes).matrix;
        entry.matrix.ranges[0].planes.push_back({role,
                                                 stored.ranges[0].file,
                                                 0,
                                                 rows,
                                                 {row_bytes, by_input ? 5 : 1, by_input ? 1 : 128, element}});
      };
      add(PlaneRole::kScales, by_input ? 2 * 512 : 2 * 4, PlaneElement::kF16);
      if (by_input) add(PlaneRole::kZeros, 512 / 2, PlaneElement::kCodes);
      return entry;
    };
    for (const int64_t tokens : {1, 16})
      EXPECT_EQ(CountResident({with_planes(384), with_planes(384)}, tokens), 1);
  }
}

TEST_F(Regions, AGgufsMixedTypesAndReorderedLinesShareOneInDecode) {
  const auto layers = [&] {
    std::vector entries = {Random(Encoding::Of(BlockType::kQ4K), 256, 512),
                           Random(Encoding::Of(BlockType::kQ4K), 128, 512),
                           Random(Encoding::Of(BlockType::kQ6K), 128, 512)};
    entries[0].matrix.line_order = {.groups = 4, .major = 2, .minor = 32};
    entries[1].matrix.line_order = {.groups = 2, .major = 2, .minor = 32};
    return entries;
  };
  EXPECT_EQ(CountResident(layers(), 1), 1);
  EXPECT_EQ(CountResident(layers(), 16), 2);  // So many tokens are rounded for one type at a time.
}

TEST_F(Regions, OthersPassBetweenStreamedProductsWithNothingPinned) {
  int passes = 0;
  SetPassingOnThisThread([&] {
    ++passes;
    EXPECT_EQ(pager.pool().pinned_bytes(), 0);
  });
  const Encoding& f32 = Encoding::Of(DType::kF32);
  WeightStore weights({.model = "m", .weights = {Random(f32, 64, 64), Random(f32, 64, 64)}, .offload = 1},
                      memory, pager, nullptr);
  const WeightStore::Pass pass = weights.Begin({});
  const RandomRows x(dice, 1, 64);
  const RandomRows y(dice, 2, 64);
  MultiplyOnCpu(weights, std::array{LinearSpec{0, kNoWeight, 64, 64}, LinearSpec{1, kNoWeight, 64, 64}},
                x.rows, std::array{y.rows.Slice(0, 1), y.rows.Slice(1, 1)}, {}, Bf16Products::kWidened);
  EXPECT_EQ(passes, 2);
}

TEST_F(Regions, AResidentLlamaLayerDecodesInAtMostEight) {
  TinyModel::WriteLlama(root, "llama", 256, 8400);  // Each matrix of its MLP has two slices.
  const Lease model = Open("llama");
  CpuBackend cpu(memory, {.threads = 3});
  std::deque<Sequence> sequences;
  // Runs up to a step's tokens of each sequence, and returns its regions, of which one is the head's.
  const auto step = [&] {
    Batch batch;
    for (Sequence& sequence : sequences) {
      EXPECT_TRUE(sequence.Join(std::min(sequence.pending(), kStepTokens), batch));
      batch.logit_rows.push_back(static_cast<int32_t>(batch.ids.size() - 1));
    }
    const int64_t before = ParallelRegions();
    cpu.Run(PlacedNetworkOf(*model), model->weights(), batch);
    for (Sequence& sequence : sequences) {
      sequence.EndStep();
      sequence.Append(1);
    }
    return ParallelRegions() - before;
  };
  // The first is long enough for its attention to be split.
  for (const int64_t length : {kStepTokens, int64_t{3}, int64_t{5}}) {
    sequences.emplace_back(Sequence::Services{memory, pool, cache, &registry},
                           Sequence::Setup{model->name(), model->layout(), model->identity(), {}},
                           std::vector<TokenId>(length, 2), length + 8, MessageEnds());
    step();
    EXPECT_THAT(step() - 1, testing::AllOf(testing::Ge(5), testing::Le(8))) << sequences.size();
  }
}

}  // namespace
}  // namespace ballast
