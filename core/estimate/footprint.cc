#include "core/estimate/footprint.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/units.h"
#include "core/catalog/exported/program_footprint.h"
#include "core/catalog/exported/program_inputs.h"
#include "core/state/state_shape.h"
#include "core/weights/pager.h"

namespace ballast {

namespace {

// Floats for each token. Freed tensors are reused within a step only at the same size, so a layer's are all
// added.
struct Widths {
  int64_t tensors;
  int64_t packed;  // Matrix products' copies of their inputs, which pad the tokens to a whole tile.
};

Widths WidthsOf(const Network& network) {
  if (network.recurrent()) {
    // The stream and its norm; the projection; the selection, the steps and the scan's output.
    const MixerSpec& mixer = network.blocks[0].mixer;
    return {2 * network.hidden + mixer.input.outputs + mixer.selection.outputs + mixer.step.outputs +
                network.inner,
            network.hidden + network.inner + mixer.step.inputs};
  }
  // The stream and its norm; queries, keys, values and the mix; the inner layer and its gate; the rotation's
  // table.
  const int64_t query = network.heads * network.head_size;
  const int64_t kv = network.kv_heads * network.head_size;
  const int64_t branch = network.blocks[0].mlp_output_norm.weight == kNoWeight ? 0 : network.hidden;
  return {2 * network.hidden + branch + 2 * query + 2 * kv + network.blocks[0].gate.outputs +
              network.blocks[0].up.outputs + 2 * network.head_size,
          std::max(network.hidden, query) + network.inner};
}

int64_t StepBytes(const Network& network, int64_t tokens, int64_t logit_rows) {
  const Widths widths = WidthsOf(network);
  int64_t bytes = (tokens * widths.tensors + RoundUp(tokens, 32) * widths.packed +
                   logit_rows * (network.vocabulary + 2 * network.hidden)) *
                  4;
  if (!network.generates()) {
    bytes += 4 * tokens * network.labels();
    // An encoder's keys and values last for one layer of one sequence.
    bytes += CeilDiv(tokens, kBlockTokens) * KvLayout{network.kv_heads, network.head_size}.block_bytes();
  }
  return bytes + 128 * kKiB;  // Each tensor is rounded up to a page.
}

}  // namespace

int64_t SamplerBytes(int64_t vocabulary) {
  return vocabulary * 13;
}  // A weight, an id, a mark and a log-probability.

int64_t CpuTensorBytes(const ModelDescription& model, const CpuSetup& cpu, int64_t tokens, int64_t logit_rows,
                       bool spilled) {
  const bool aten = cpu.bf16 == Bf16Products::kAten && model.dtype == DType::kBF16 &&
                    model.options.quantize == Quantization::kNone && tokens >= kLeastAtenTokens;
  // oneDNN may repack a slice, and takes scratch memory for each thread.
  const int64_t library = aten ? std::min(kSliceBytes, model.weight_bytes) + (4 + cpu.threads) * kMiB : 0;
  const StateShape shape = model.state_shape(false);
  const int64_t staging =
      spilled ? shape.staged_slabs() * shape.slab_bytes + 8 * tokens * model.network.heads : 0;
  return StepBytes(model.network, tokens, logit_rows) + library + staging;
}

int64_t CpuStepBytes(const ModelDescription& model, const CpuSetup& cpu, const StepSize& size) {
  return model.network.generates() ? CpuTensorBytes(model, cpu, size.tokens, size.jobs, true) +
                                         SamplerBytes(model.network.vocabulary)
                                   : CpuTensorBytes(model, cpu, size.tokens, 0, false);
}

// It steps through them with one kernel each.
int64_t ScanTokens(const ScanSpec& scan) {
  return std::max<int64_t>(16 * kMiB / (4 * scan.channels * scan.state_size), 1);
}

int64_t GpuTensorBytes(const ModelDescription& model, DType attention, int64_t tokens, int64_t logit_rows,
                       int64_t longest) {
  const Network& network = model.network;
  const KvLayout layout = model.state_layout();
  const int64_t size = SizeOf(attention);
  // An operator may copy its input and its result, and the embeddings and the result travel as f32.
  int64_t bytes = tokens * (2 * size * WidthsOf(network).tensors + 8 * (network.hidden + network.labels())) +
                  logit_rows * network.vocabulary * 8 + 10 * model.expanded_weights;
  if (network.recurrent()) {
    const ScanSpec& scan = network.scan;
    return bytes + 4 * (2 * std::min(tokens, ScanTokens(scan)) * scan.channels * scan.state_size +
                        scan.state_floats());
  }
  // One layer's keys and values of one sequence, again if attention takes another type, and the masks.
  int64_t keys = network.generates() ? longest : tokens;
  if (const int64_t window = network.WidestWindow(); window > 0 && network.generates())
    keys = std::min(keys, window + tokens + kBlockTokens);
  keys = RoundUp(keys, kBlockTokens);
  const int64_t elements = keys * 2 * layout.heads * layout.gpu_head_size();
  bytes += elements * (SizeOf(layout.dtype) + (layout.dtype != attention ? size : 0));
  const bool windowed_encoder =
      !network.generates() &&
      std::ranges::any_of(network.blocks, [](const BlockSpec& block) { return block.window > 0; });
  return bytes + (tokens == 1 ? 0 : (windowed_encoder ? 4 : 2) * size * tokens * keys);
}

int64_t GpuHostBytes(const ModelDescription& model, int64_t tokens, int64_t logit_rows) {
  const Network& network = model.network;
  const StateShape shape = model.state_shape(true);
  return 4 * (tokens * (network.hidden + network.labels() + 3 * network.head_size) +
              logit_rows * network.vocabulary) +
         shape.staged_slabs() * shape.slab_bytes + 128 * kKiB;
}

int64_t SequenceBytes(const StateShape& shape, int64_t tokens, bool conversation) {
  // Each token is kept, has a share of a key and of a table of blocks, and is copied when a conversation is
  // saved.
  return 4 * kKiB + tokens * (conversation ? 10 : 6) +
         shape.PeakBlocks(tokens, kStepTokens) * shape.bookkeeping_bytes();
}

int64_t SnapshotCount(int64_t prompt_tokens, int64_t state_bytes, int64_t cache_bytes) {
  // Mamba-2's are tens of MiB each, and copying more of them would slow the prompt down.
  constexpr int64_t kSnapshotBytes = 128 * kMiB;
  return std::min({(prompt_tokens - 1) / kBlockTokens, cache_bytes / 2 / state_bytes,
                   std::clamp<int64_t>(kSnapshotBytes / state_bytes, 4, 64)});
}

}  // namespace ballast
