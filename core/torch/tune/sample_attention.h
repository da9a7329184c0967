#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "core/nn/specs.h"

namespace ballast {

// Causal attention within one sample, a few queries at a time. Its weights are not kept: going back computes
// them again. Tensors are [token, column].
class SampleAttention {
 public:
  SampleAttention(const AttentionSpec& spec, const at::Tensor& queries, const at::Tensor& keys,
                  const at::Tensor& values);

  void Forward(const at::Tensor& out) const;
  // Adds to the last three.
  void Backward(const at::Tensor& gradient, const at::Tensor& of_queries, const at::Tensor& of_keys,
                const at::Tensor& of_values) const;

 private:
  struct Run {
    int64_t first, count;          // Its queries,
    int64_t first_key, key_count;  // and the keys that they see.
    at::Tensor queries;            // Scaled, as [head of the keys, head of its group and token, column].
    at::Tensor weights;
  };

  void ForEachRun(const std::function<void(const Run&)>& visit) const;
  // A view as [head of the keys, head of its group, token, column].
  at::Tensor ByHead(const at::Tensor& x) const;

  const AttentionSpec spec_;
  at::Tensor queries_, keys_, values_;
};

}  // namespace ballast
