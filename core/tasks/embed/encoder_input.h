#pragma once

#include <cstdint>
#include <memory_resource>
#include <span>
#include <vector>

#include "core/catalog/model.h"
#include "core/memory/metered_resource.h"
#include "core/text/tokenizer.h"

namespace ballast {

// The sequences that a request has an encoder run, one after another.
struct EncoderInput {
  explicit EncoderInput(MemoryManager& memory)
      : heap(memory.Reserve(Purpose::kRequests, Lifetime::kRequest, 0)) {}

  // Adds a sequence, all of which is attended to.
  void Append(const EncodedText& sequence);
  // Throws kInvalidArgument for an id or a type that the model has no row for.
  void CheckTokens(const Network& network) const;

  int64_t count() const { return std::ssize(starts) - 1; }
  int64_t LengthOf(int64_t index) const { return starts[index + 1] - starts[index]; }
  int64_t Longest() const;
  // One sequence's part of `ids`, `types` or `attended`.
  template <typename T>
  std::span<const T> PartOf(const std::pmr::vector<T>& all, int64_t index) const {
    return std::span(all).subspan(starts[index], LengthOf(index));
  }

  MeteredResource heap;
  TokenIds ids{&heap};
  TokenIds types{&heap};
  std::pmr::vector<uint8_t> attended{&heap};
  std::pmr::vector<int64_t> starts{1, 0, &heap};
};

}  // namespace ballast
