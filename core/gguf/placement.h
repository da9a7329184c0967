#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "core/gguf/translation.h"
#include "core/nn/network.h"

namespace ballast {

// Finds each of a network's weights among a GGUF file's tensors, by a translation's rules. Throws
// kFailedPrecondition, with GGUF's names.
class TensorPlacement {
 public:
  // The weights under the network's names and in its shapes, where they lie in the file.
  static Checkpoint Of(const Translation& gguf, const Network& network, MemoryManager& memory);

  // The rest is for rules that assemble a weight. In a name, # is the number of that weight's layer.

  bool Has(std::string_view name) const;
  // A tensor that must have this shape, but for dimensions of size 1. It counts as used.
  StoredTensor Take(std::string_view name, const Shape& shape);
  // `count` of the lines of a matrix, or of the values of a vector, from `first` on.
  static StoredTensor Lines(StoredTensor whole, int64_t first, int64_t count);
  // A stack of experts of `shape`, in which each has its lines of `first` and then as many of `second`.
  StoredTensor Interleave(std::string_view first, std::string_view second, const Shape& shape);

  int64_t layer() const { return layer_; }

 private:
  TensorPlacement(const Translation& gguf, Reservation& charge) : gguf_(gguf), charge_(charge) {}

  std::string InLayer(std::string_view name) const;
  const TensorRule& RuleFor(const std::string& weight) const;
  // Nothing if the file leaves it to the weight that it is tied to.
  std::optional<StoredTensor> Place(const WeightSpec& spec);
  void RefuseUnused(const Network& network) const;

  const Translation& gguf_;
  Reservation& charge_;
  int64_t layer_ = 0;
  std::set<const StoredTensor*> used_;
};

}  // namespace ballast
