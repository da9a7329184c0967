#include "core/plan/footprint.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/units.h"
#include "core/cache/state_shape.h"
#include "core/paging/pager.h"
#include "core/program/program_footprint.h"
#include "core/program/program_inputs.h"

namespace ballast {

namespace {

// Floats for each token. Freed tensors are reused within a step only at the same size, so a layer's are all
// added.
struct Widths {
  int64_t tensors;
  int64_t packed;  // Matrix products' copies of their inputs, which pad the tokens to a whole tile.
};

Widths WidthsOf(const Plan& plan) {
  if (plan.recurrent()) {
    // The stream and its norm; the projection; the selection, the steps and the scan's output.
    const MixerSpec& mixer = plan.blocks[0].mixer;
    return {2 * plan.hidden + mixer.input.outputs + mixer.selection.outputs + mixer.step.outputs + plan.inner,
            plan.hidden + plan.inner + mixer.step.inputs};
  }
  // The stream and its norm; queries, keys, values and the mix; the inner layer and its gate; the rotation's
  // table.
  const int64_t query = plan.heads * plan.head_size;
  const int64_t kv = plan.kv_heads * plan.head_size;
  const int64_t branch = plan.blocks[0].mlp_output_norm.weight == kNoWeight ? 0 : plan.hidden;
  return {2 * plan.hidden + branch + 2 * query + 2 * kv + plan.blocks[0].gate.outputs +
              plan.blocks[0].up.outputs + 2 * plan.head_size,
          std::max(plan.hidden, query) + plan.inner};
}

int64_t StepBytes(const Plan& plan, int64_t tokens, int64_t logit_rows) {
  const Widths widths = WidthsOf(plan);
  int64_t bytes = (tokens * widths.tensors + RoundUp(tokens, 32) * widths.packed +
                   logit_rows * (plan.vocabulary + 2 * plan.hidden)) *
                  4;
  if (!plan.generates()) {
    bytes += 4 * tokens * plan.labels();
    // An encoder's keys and values last for one layer of one sequence.
    bytes += CeilDiv(tokens, kBlockTokens) * KvLayout{plan.kv_heads, plan.head_size}.block_bytes();
  }
  return bytes + 128 * kKiB;  // Each tensor is rounded up to a page.
}

}  // namespace

int64_t LibraryBytes(int threads) { return (4 + 2 * threads) * kMiB; }

int64_t SamplerBytes(int64_t vocabulary) {
  return vocabulary * 13;
}  // A weight, an id, a mark and a log-probability.

int64_t CpuTensorBytes(const Blueprint& model, const CpuSetup& cpu, int64_t tokens, int64_t logit_rows,
                       bool spilled) {
  const bool aten = cpu.bf16 == Bf16Products::kAten && model.dtype == DType::kBF16 &&
                    model.options.quantize == Quantization::kNone && tokens >= kLeastAtenTokens;
  // oneDNN may repack a slice, and takes scratch memory for each thread.
  const int64_t library = aten ? std::min(kSliceBytes, model.weight_bytes) + (4 + cpu.threads) * kMiB : 0;
  const StateShape shape = model.state_shape(false);
  const int64_t staging =
      spilled ? shape.staged_slabs() * shape.slab_bytes + 8 * tokens * model.plan.heads : 0;
  return StepBytes(model.plan, tokens, logit_rows) + library + staging;
}

int64_t CpuStepBytes(const Blueprint& model, const CpuSetup& cpu, const StepSize& size) {
  return model.plan.generates()
             ? CpuTensorBytes(model, cpu, size.tokens, size.jobs, true) + SamplerBytes(model.plan.vocabulary)
             : CpuTensorBytes(model, cpu, size.tokens, 0, false);
}

// It steps through them with one kernel each.
int64_t ScanTokens(const ScanSpec& scan) {
  return std::max<int64_t>(16 * kMiB / (4 * scan.channels * scan.state_size), 1);
}

int64_t GpuTensorBytes(const Blueprint& model, DType attention, int64_t tokens, int64_t logit_rows,
                       int64_t longest) {
  const Plan& plan = model.plan;
  const KvLayout layout = model.state_layout();
  const int64_t size = SizeOf(attention);
  // An operator may copy its input and its result, and the embeddings and the result travel as f32.
  int64_t bytes = tokens * (2 * size * WidthsOf(plan).tensors + 8 * (plan.hidden + plan.labels())) +
                  logit_rows * plan.vocabulary * 8 + 10 * model.expanded_weights;
  if (plan.recurrent()) {
    const ScanSpec& scan = plan.scan;
    return bytes + 4 * (2 * std::min(tokens, ScanTokens(scan)) * scan.channels * scan.state_size +
                        scan.state_floats());
  }
  // One layer's keys and values of one sequence, again if attention takes another type, and the masks.
  int64_t keys = plan.generates() ? longest : tokens;
  if (const int64_t window = plan.WidestWindow(); window > 0 && plan.generates())
    keys = std::min(keys, window + tokens + kBlockTokens);
  keys = RoundUp(keys, kBlockTokens);
  const int64_t elements = keys * 2 * layout.heads * layout.gpu_head_size();
  bytes += elements * (SizeOf(layout.dtype) + (layout.dtype != attention ? size : 0));
  const bool windowed_encoder =
      !plan.generates() &&
      std::ranges::any_of(plan.blocks, [](const BlockSpec& block) { return block.window > 0; });
  return bytes + (tokens == 1 ? 0 : (windowed_encoder ? 4 : 2) * size * tokens * keys);
}

int64_t GpuHostBytes(const Blueprint& model, int64_t tokens, int64_t logit_rows) {
  const Plan& plan = model.plan;
  const StateShape shape = model.state_shape(true);
  return 4 * (tokens * (plan.hidden + plan.labels() + 3 * plan.head_size) + logit_rows * plan.vocabulary) +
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

ProgramRoom::ProgramRoom(const Program& program, const SymbolValues& symbols, int threads)
    : inputs(PortBytes(program, program.inputs, symbols)),
      outputs(PortBytes(program, program.outputs, symbols)),
      library(LibraryBytes(threads)) {
  const ProgramFootprint footprint(program, symbols);
  tensors = inputs + footprint.tensors + kMiB;
  whole_weights = footprint.whole_weights;
}

ProgramRoom::ProgramRoom(int64_t input_bytes, int threads)
    : inputs(input_bytes), tensors(2 * input_bytes + 4 * kMiB), library(LibraryBytes(threads)) {}

}  // namespace ballast
