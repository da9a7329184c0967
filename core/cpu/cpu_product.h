#pragma once

#include <span>
#include <variant>

#include "core/base/bf16_products.h"
#include "core/formats/encoding.h"
#include "core/formats/planes.h"
#include "core/formats/reordering.h"
#include "core/kernels/matmul.h"
#include "core/kernels/matmul_blocks.h"
#include "core/kernels/matmul_quantized.h"
#include "core/nn/activation.h"

namespace ballast {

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

  // What is made of x for the kernel: nothing, a PackedInput and whether it is split, or integers for those
  // weights.
  using InputForm = std::variant<std::monostate, bool, Quantization, BlockType>;
  static InputForm FormOf(const Rows& x, const Encoding& encoding, const Options& options);

  // Packs or rounds x. If one of the `earlier` products, which are of the same x and outlive it, has done so
  // in the same form, it uses that one's instead.
  CpuProduct(const Rows& x, const Rows& y, const Encoding& encoding, const Options& options,
             std::span<const CpuProduct> earlier = {});

  // A slice is a run of stored rows: some of the outputs or their tiles, or if they are input-major some of
  // the inputs. It may be called within InOneRegion().
  void AddSlice(int64_t first, int64_t count, const std::byte* weights, const PlaneSlices& planes = {}) const;

 private:
  float* Scratch(int64_t floats);
  std::byte* ScratchBytes(int64_t bytes) { return reinterpret_cast<std::byte*>(Scratch(bytes / 4)); }
  // What some lines of the matrix contribute, without their weights.
  Product ProductOf(int64_t first, int64_t lines) const;
  void AddPlain(DType dtype, int64_t first, int64_t count, const std::byte* weights) const;
  void AddDecoded(int64_t first, int64_t count, const std::byte* weights, const PlaneSlices& planes) const;

  const Rows x_;
  const Rows y_;
  const Encoding& encoding_;
  const Options options_;
  const InputForm form_;
  Activation storage_;  // Of the input, if that is its own.
  std::variant<std::monostate, PackedInput, QuantizedInput, BlockInput> input_;
};

}  // namespace ballast
