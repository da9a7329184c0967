#pragma once

#include <cstdint>
#include <variant>

namespace ballast {

// A KV cache: keys and values for each token.
struct KvSpec {
  bool operator==(const KvSpec&) const = default;

  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;  // How many tokens a query sees, itself included; 0 for all.
};

// A state of fixed size, in f32, which every token changes.
struct RecurrentSpec {
  bool operator==(const RecurrentSpec&) const = default;

  int64_t floats = 0;
};

// What one layer remembers of a sequence, if anything.
using StateSpec = std::variant<std::monostate, KvSpec, RecurrentSpec>;

}  // namespace ballast
