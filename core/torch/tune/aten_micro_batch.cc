#include "core/torch/tune/aten_micro_batch.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include "core/memory/heap/heap_meter.h"
#include "core/nn/step_bracket.h"
#include "core/torch/device_errors.h"
#include "core/torch/metered_allocator.h"
#include "core/torch/tensor_activation.h"
#include "core/torch/tune/sliced_loss.h"
#include "core/torch/tune/tape.h"

namespace ballast {

AtenMicroBatch::AtenMicroBatch(const Setup& setup, const Samples& samples)
    : setup_(setup),
      weight_(samples.weight),
      room_(samples.room),
      charge_(setup.memory.Charge(Purpose::kActivations, room_.kept)) {
  for (const std::vector<int32_t>& sample : samples.tokens) {
    batch_.segments.push_back({.first_row = tokens(), .count = std::ssize(sample)});
    for (int32_t position = 0; const int32_t token : sample) {
      if (token >= 0) {
        batch_.logit_rows.push_back(static_cast<int32_t>(tokens() - 1));
        labels_.push_back(token);
      }
      batch_.ids.push_back(token < 0 ? ~token : token);
      batch_.positions.push_back(position++);
    }
  }
  kept_ = AnonymousBuffer(tokens() * setup.model.network().hidden *
                          (4 + (layers() + 1) * (setup.shape.bf16 ? 2 : 4)));
}

at::Tensor AtenMicroBatch::Kept(int64_t index) const {
  const int64_t hidden = setup_.model.network().hidden;
  if (index > layers()) return at::from_blob(kept_.data(), {tokens(), hidden}, at::kFloat);
  return at::from_blob(kept_.data() + 4 * tokens() * hidden, {layers() + 1, tokens(), hidden},
                       setup_.shape.bf16 ? at::kBFloat16 : at::kFloat)[index];
}

void AtenMicroBatch::RunStage(const FrozenWeights& frozen) {
  const Network& network = setup_.model.network();
  Tape tape(batch_, frozen, setup_.adapter, stage_ >= layers());
  const int64_t layer = std::min(stage_, 2 * layers() - stage_);
  if (stage_ == 0) Kept(0).copy_(TensorOf(network.Embed(tape)));
  const Activation x = AsActivation(Kept(layer).to(frozen.device(), at::kFloat, false, true));
  if (stage_ < layers()) {
    network.layers[layer].Run(tape, x);
    Kept(layer + 1).copy_(TensorOf(x));
    return;
  }
  const at::Tensor gradient = Kept(layers() + 1);
  if (stage_ == layers()) {
    const Activation states = network.HeadInput(tape, x);
    const Loss loss = SlicedLoss(frozen, network.head, TensorOf(states), labels_);
    loss_ = weight_ * loss.sum;
    tape.GradientOf(TensorOf(states)).add_(loss.gradient, weight_);
  } else {
    tape.Spare(network.layers[layer].Linears().back().weight);
    network.layers[layer].Run(tape, x);
    tape.GradientOf(TensorOf(x)).copy_(gradient);
  }
  tape.Backward();
  gradient.copy_(tape.GradientOf(TensorOf(x)));
}

void AtenMicroBatch::Run(const std::function<bool()>& go_on, const std::function<bool()>& abandoned) {
  WeightStore& weights = setup_.model.weights();
  Accelerator* gpu = weights.gpu();
  // On the CPU, rounding other weights to bf16 would cost a copy as well as precision.
  const ModelDescription& base = setup_.model.description();
  const bool quantized = weights.MatrixOf(base.network().typical_matrix()).encoding->plain() == nullptr;
  const bool suits_bf16 = gpu != nullptr ? gpu->traits().bf16
                                         : setup_.cpu.bf16 != Bf16Products::kWidened &&
                                               (base.matrix_dtype() == DType::kBF16 || quantized);
  const auto run = [&] {
    const c10::InferenceMode no_autograd;
    const FrozenWeights frozen(weights, setup_.shape.bf16 && suits_bf16, abandoned);
    do {
      WatchHeap([&] { RunStage(frozen); });
      ++stage_;
    } while (!done() && go_on());
  };
  StepBracket bracket(setup_.memory, weights,
                      {.tensors = room_.tensors,
                       .beside = room_.beside,
                       .pass = {.looping = true, .any_order = true},
                       .open_arena = [this](Reservation tensors) {
                         return std::make_unique<MeteredScope>(std::move(tensors), room_.beside);
                       }});
  if (gpu == nullptr) {
    bracket.Run(run);
  } else {
    bracket.Run([&] { OnDevice(run); });
  }
}

}  // namespace ballast
