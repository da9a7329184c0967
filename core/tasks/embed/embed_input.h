#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "core/catalog/model.h"
#include "core/memory/metered_resource.h"
#include "core/tasks/requests.h"

namespace ballast {

// The sequences of an embed request, tokenized and validated, one after another.
struct EmbedInput {
  // Throws kInvalidArgument.
  EmbedInput(const EmbedRequest& request, const Model& model, MemoryManager& memory);

  int64_t count() const { return std::ssize(starts) - 1; }
  int64_t LengthOf(int64_t index) const { return starts[index + 1] - starts[index]; }
  // One sequence's part of `ids`, `types` or `attended`.
  template <typename T>
  std::span<const T> PartOf(const std::pmr::vector<T>& all, int64_t index) const {
    return std::span(all).subspan(starts[index], LengthOf(index));
  }

  int64_t unpooled = 0;  // Tokens at the start of each, of a prompt that the pooling leaves out.
  MeteredResource heap;
  TokenIds ids{&heap};
  TokenIds types{&heap};
  std::pmr::vector<uint8_t> attended{&heap};
  std::pmr::vector<int64_t> starts{1, 0, &heap};
};

}  // namespace ballast
