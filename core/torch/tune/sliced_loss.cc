#include "core/torch/tune/sliced_loss.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <limits>

#include "core/estimate/tuning_room.h"
#include "core/torch/views.h"

namespace ballast {

// The gradient is the mean of the head's rows under the softmax, less the label's row. That mean is folded in
// with a running maximum, as attention's is. The label is left out of it, or its row would cancel itself, in
// bf16, just as the model grows sure.
Loss SlicedLoss(const FrozenWeights& frozen, const LinearSpec& head, const at::Tensor& states,
                std::span<const int32_t> labels) {
  if (frozen.weights().InputMajor(head))
    FailFile(
        "the model's head is quantized input by input, which tuning cannot read; tune a checkpoint whose "
        "lm_head is not quantized");
  const int64_t count = states.size(0);
  const at::Tensor in = frozen.Operand(states);
  at::Tensor top = at::full({count, 1}, std::numeric_limits<float>::lowest(), states.options());
  const at::Tensor others = at::zeros_like(top);
  const at::Tensor label_logits = at::zeros({count}, states.options());
  const at::Tensor mean = at::zeros_like(states);
  const at::Tensor label_rows = at::zeros_like(states);

  const auto fold = [&](int64_t first, const at::Tensor& words) {
    std::array<std::vector<int64_t>, 3> found;  // Each label's state, word and logit.
    for (int64_t state = 0; state < count; ++state) {
      const int64_t word = labels[state] - first;
      if (word < 0 || word >= words.size(0)) continue;
      found[0].push_back(state);
      found[1].push_back(word);
      found[2].push_back(state * words.size(0) + word);
    }
    const auto indexes = [&](size_t which) { return ViewOf(std::span(found[which])).to(frozen.device()); };
    const at::Tensor logits = at::empty({count, words.size(0)}, states.options());
    frozen.Multiply(in, words, true, logits, true);
    const at::Tensor higher = at::maximum(top, logits.amax(1, true));
    const at::Tensor fading = std::exchange(top, higher).sub_(higher).exp_();
    if (!found[0].empty()) {
      label_logits.index_copy_(0, indexes(0), logits.view(-1).index_select(0, indexes(2)));
      label_rows.index_copy_(0, indexes(0), words.index_select(0, indexes(1)).to(at::kFloat));
    }
    // Below the clamp, weights would be subnormal, and slow.
    logits.sub_(top).clamp_min_(-60).exp_();
    if (!found[0].empty()) logits.view(-1).index_fill_(0, indexes(2), 0);
    others.mul_(fading).add_(logits.sum(1, true));
    frozen.Multiply(frozen.Operand(logits), words, false, mean.mul_(fading), false);
  };
  frozen.ForEachPiece(head, [&](int64_t first, const at::Tensor& rows) {
    for (int64_t at = 0; at < rows.size(0); at += kTunedWords)
      fold(first + at, rows.slice(0, at, at + kTunedWords));
  });

  const at::Tensor own = label_logits.unsqueeze(1).sub_(top);
  const at::Tensor total = own.exp().add_(others);
  return {total.log().sub_(own).sum().item<double>(), mean.addcmul_(label_rows, others, -1).div_(total)};
}

}  // namespace ballast
