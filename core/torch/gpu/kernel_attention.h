#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <map>
#include <vector>

#include "core/torch/gpu/aten_attention.h"

namespace ballast {

struct HeadRules {
  gpu::HeadRule queries, keys;
};

// Applies their rules to `count` rows of the queries and the keys, in place. With a `cache`, which has a
// token for each of those rows, the keys and values go there too.
void LaunchHeads(GpuStep& step, const AttentionOperands& operands, const HeadRules& rules,
                 const AttentionSpec& spec, int64_t first_row, int64_t count,
                 const gpu::CacheTable& cache = {});

// One step's attention for a generator. All the tokens that are decoded side by side take two launches: one
// to prepare and store their heads, and one to attend. A sequence that is spilled takes two of its own, for
// the same bits. Pieces of prompts go to ATen.
class KernelAttention {
 public:
  KernelAttention(const Batch& batch, GpuStep& step, StateTransfers& transfers, AtenAttention& for_prompts);

  at::Tensor Run(const AttentionOperands& operands, const HeadRules& rules, const AttentionSpec& spec);

 private:
  enum class Route : uint8_t { kPrompt, kResident, kSpilled };

  // A CacheTable's memory.
  struct Table {
    at::Tensor tokens, blocks;
  };
  struct Layer {
    const AttentionOperands& operands;
    const HeadRules& rules;
    const AttentionSpec& spec;
    const at::Tensor& result;
  };

  // For the layer's group, with a token for each segment.
  const Table& TableOf(const AttentionSpec& spec);
  gpu::CacheTable CacheOf(const Table& table, size_t first_token, int64_t slab_offset,
                          const AttentionSpec& spec) const;
  void Decode(const Layer& layer, std::span<const Segment> segments, const gpu::CacheTable& cache);
  void DecodeSpilled(const Layer& layer, const Segment& segment);

  const Batch& batch_;
  GpuStep& step_;
  StateTransfers& transfers_;
  AtenAttention& for_prompts_;
  std::vector<Route> routes_;  // For each segment.
  std::map<size_t, Table> tables_;
  // The layers share these.
  at::Tensor spans_;
  at::Tensor arrivals_;
};

}  // namespace ballast
