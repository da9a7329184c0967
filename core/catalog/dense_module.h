#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/formats/model_source.h"
#include "core/kernels/activation_function.h"
#include "core/kernels/rows.h"

namespace ballast {

// sentence-transformers' Dense module: a product and an activation, on pooled vectors.
//
// It belongs to a folder's pooling, which an adapter may replace, and so not to the network. Its weights are
// never resident: each use reads them through a small buffer, and multiplies on the CPU.
class DenseModule {
 public:
  // Reads the configuration and the header in the subfolder `name`, or a GGUF file's module of that name, for
  // vectors of `inputs` values. Throws kFailedPrecondition.
  DenseModule(ModelSource& source, const std::string& name, int64_t inputs, MemoryManager& memory);

  int64_t outputs() const { return weight_.shape[0]; }
  int64_t buffer_floats() const;

  // Throws kFailedPrecondition if the file has been written to since it was opened.
  void Apply(const Rows& x, const Rows& y, std::span<float> buffer) const;

 private:
  StoredTensor weight_;
  std::optional<StoredTensor> bias_;
  std::optional<ActivationFunction> activation_;
};

}  // namespace ballast
