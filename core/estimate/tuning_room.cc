#include "core/estimate/tuning_room.h"

#include <algorithm>

#include "core/base/units.h"
#include "core/weights/pager.h"

namespace ballast {

TuningRoom::TuningRoom(const ModelDescription& model, const TuningShape& shape, const CpuSetup& cpu, bool gpu,
                       int64_t tokens, int64_t longest)
    : on_gpu(gpu) {
  const Network& network = model.network;
  const BlockSpec& block = network.blocks[0];
  const int64_t query = network.heads * network.head_size;
  const int64_t kv = network.kv_heads * network.head_size;
  const int64_t widest = std::max({network.inner, query, block.query_key_value.outputs, network.hidden});
  kept = tokens * (network.hidden * ((std::ssize(network.blocks) + 1) * (shape.bf16 ? 2 : 4) + 4) + 64) +
         64 * kKiB;

  // Floats for each token. A layer's tape keeps each norm's two forms, attention's inputs and output, and the
  // inner layer before and after its activation.
  const int64_t norms = 4 * network.hidden +
                        (block.mlp_output_norm.weight == kNoWeight ? 0 : 6 * network.hidden) +
                        (block.query_norm.weight == kNoWeight ? 0 : query + kv);
  const int64_t inner = 2 * network.inner + (block.gate.weight == kNoWeight ? 0 : network.inner);
  const int64_t taped = norms + 2 * query + 2 * kv + inner + 8 * shape.rank + network.head_size;
  // Going back, the stream and its gradient, two more gradients, and a product's copies.
  const int64_t layer = taped + 3 * network.hidden + 3 * widest;
  const int64_t loss = 8 * network.hidden + 2 * std::min(kTunedWords, network.vocabulary);
  const int64_t scores =
      std::min(kTunedQueries, longest) * longest * (3 * network.heads + 1) + longest * (query + 6 * kv);
  const int64_t largest = std::max(widest, network.vocabulary) * network.hidden;
  const int64_t expanded =
      gpu ? 10 * std::min(kExpandedWeights, largest) : 6 * std::min(kTunedWeights, largest);
  const int64_t factors = 8 * shape.rank * (widest + network.hidden);
  tensors = 4 * (RoundUp(tokens, 32) * std::max(layer, loss) + scores) + expanded + factors + kMiB;
  if (gpu) tensors += tensors / 4;  // Its allocator rounds up.
  // oneDNN may repack a slice.
  if (!gpu && shape.bf16 && cpu.bf16 != Bf16Products::kWidened) tensors += std::min(kSliceBytes, 2 * largest);
  beside = gpu ? 4 * tokens * (2 * network.hidden + network.head_size) + factors + kMiB
               : LibraryBytes(cpu.threads);
}

}  // namespace ballast
