#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/base/digest.h"
#include "core/formats/safetensors.h"
#include "core/weights/weight_spec.h"

namespace ballast {

// The weights that `dtype` and `quantize` change, and where each lies in the file derived from the
// checkpoint. It is worked out from headers alone.
class Conversion {
 public:
  static constexpr int64_t kHeaderBytes = 64;  // The file's own, before its tensors.

  struct Request {
    std::optional<DType> dtype;                   // Of all that is not quantized; nothing to leave it.
    Quantization quantize = Quantization::kNone;  // Of the `linears`.
    std::vector<LinearSpec> linears;
    LinearSpec head;  // A generator's.
    // What the head is kept as when the linears are quantized; kNone for 16 bits.
    Quantization quantize_head = Quantization::kNone;
  };

  // Points `served`, which has the checkpoint's tensor for each of the `weights`, to those that replace them.
  // The weights outlive it. Throws kInvalidArgument if anything is asked of a checkpoint that is quantized.
  Conversion(std::span<const WeightSpec> weights, const Request& request,
             std::vector<const StoredTensor*>& served);

  bool empty() const { return items_.empty(); }
  int64_t file_bytes() const { return file_bytes_; }
  // The most memory that Write() takes.
  int64_t working_bytes() const;
  // Of what is converted to what, but not of the values.
  Digest layout() const;

  // Hands over all that follows the header, in order. Throws kFailedPrecondition for a value that does not
  // fit.
  void Write(const std::function<void(std::string_view)>& sink) const;

  // Gives the new tensors their file.
  void Attach(const std::shared_ptr<const File>& file);

 private:
  struct Item {
    const WeightSpec* spec;
    const StoredTensor* source;
    bool input_major;
    StoredTensor target;
  };

  const StoredTensor* Add(Item item);

  std::deque<Item> items_;
  int64_t file_bytes_ = kHeaderBytes;
  int64_t most_inputs_ = 0;
};

}  // namespace ballast
