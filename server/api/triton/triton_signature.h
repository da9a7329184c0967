#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/tasks/requests.h"

namespace ballast {

struct TensorSignature {
  std::string_view name;
  std::string_view datatype;
  std::vector<int64_t> shape;  // -1 where any size will do.
  bool optional = true;
};

// The tensors that a model takes and gives.
struct Signature {
  explicit Signature(const ModelDetails& model);

  std::vector<TensorSignature> inputs;
  std::vector<TensorSignature> outputs;  // An optional one is sent only if it is asked for.
};

}  // namespace ballast
