#pragma once

#include <functional>
#include <optional>
#include <span>

#include "core/base/bf16_products.h"
#include "core/formats/encoding.h"
#include "core/kernels/matmul.h"
#include "core/kernels/matmul_blocks.h"
#include "core/kernels/matmul_quantized.h"
#include "core/nn/activation.h"
#include "core/nn/adapted_rows.h"
#include "core/weights/weight_store.h"

namespace ballast {

// y = x * weights + bias for a whole linear layer, with its adapters, a slice at a time.
void MultiplyOnCpu(WeightStore& weights, const LinearSpec& linear, const Rows& x, const Rows& y,
                   const LinearOptions& options, Bf16Products bf16);

// Moves each row's values from the stored order to the network's, in place.
void RestoreRows(const Reordering& order, const Rows& rows);

// y += x * weights on the CPU, a slice of the weights at a time, with the kernel that suits their encoding
// and the number of tokens. Both x and y are in the order that the weights are stored in.
class CpuProduct {
 public:
  struct Options {
    bool input_major = false;
    bool overwrite = false;  // y = rather than y +=.
    Bf16Products bf16 = Bf16Products::kWidened;
    // Where the input is packed or quantized, on a 64-byte boundary. Null to take that from the arena.
    float* scratch = nullptr;
    bool streams = false;  // It does not pack its tokens, however many they are.
    // An input-major matrix may be several, one after another, each with an equal run of the outputs.
    int64_t parts = 1;
  };

  CpuProduct(const Rows& x, const Rows& y, const Encoding& encoding, const Options& options)
      : x_(x), y_(y), encoding_(encoding), options_(options) {}

  // A slice is a run of stored rows: some of the outputs or their tiles, or if they are input-major some of
  // the inputs.
  void AddSlice(int64_t first, int64_t count, const std::byte* weights, const PlaneSlices& planes = {});

 private:
  float* Scratch(int64_t floats);
  bool streams() const { return options_.streams || x_.count < kLeastTokensToPack; }
  // What some lines of the matrix contribute, without their weights.
  Product ProductOf(int64_t first, int64_t lines) const;
  void AddPlain(DType dtype, int64_t first, int64_t count, const std::byte* weights);
  void AddBlocks(BlockType type, int64_t first, int64_t count, const std::byte* blocks);
  void AddDecoded(int64_t first, int64_t count, const std::byte* weights, const PlaneSlices& planes);
  void AddTiles(Quantization quantization, int64_t first, int64_t count, const std::byte* tiles);

  const Rows x_;
  const Rows y_;
  const Encoding& encoding_;
  const Options options_;
  Activation storage_;  // Of whichever of these three is made, at the first slice.
  std::optional<PackedInput> packed_;
  std::optional<QuantizedInput> quantized_;
  std::optional<BlockInput> for_blocks_;
};

}  // namespace ballast
