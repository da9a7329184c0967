#include "core/torch/gpu/aten_delta_rule.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/eye.h>

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/estimate/gpu_recurrence_bytes.h"

namespace ballast {
namespace {

// The inverse of I + A, where A is the part of `matrices` below the diagonal. Each round joins the inverses
// of pairs of diagonal blocks. A series in the powers of A would cancel badly when a token is repeated.
at::Tensor InvertUnitLower(const at::Tensor& matrices) {
  const at::Tensor index = at::arange(kDeltaChunk, matrices.options().dtype(at::kInt));
  // The highest bit of this is the size of the two blocks that an element lies between.
  const at::Tensor apart = index.unsqueeze(1).bitwise_xor(index).tril_();
  at::Tensor inverse = at::eye(kDeltaChunk, matrices.options()).sub(matrices.mul(apart.eq(1)));
  for (int64_t block = 2; block < kDeltaChunk; block *= 2) {
    const at::Tensor between = matrices.mul(apart.div(block, "floor").eq(1));
    inverse.sub_(inverse.matmul(between).matmul(inverse));
  }
  return inverse;
}

}  // namespace

int64_t AdvanceToken(const DeltaTokens& tokens, int64_t row, const at::Tensor& state, const at::Tensor& out) {
  const auto own = [&](const at::Tensor& all) { return all[row].unsqueeze(1); };
  const at::Tensor key = own(tokens.keys);
  state.mul_(own(tokens.log_decays).exp());
  const at::Tensor change =
      own(tokens.values).baddbmm(key, state, /*beta=*/1, /*alpha=*/-1).mul_(own(tokens.strengths));
  state.addcmul_(key.mT(), change);
  own(out).copy_(own(tokens.queries).bmm(state));
  return 1;
}

DeltaSpan::DeltaSpan(const DeltaTokens& tokens, int64_t row, int64_t count, int64_t position)
    : row_(row), end_(row + count), padding_(position % kDeltaChunk) {
  // A token of zeros neither decays the state nor writes to it.
  const int64_t chunks = CeilDiv(padding_ + count, kDeltaChunk);
  const auto chunked = [&](const at::Tensor& all) {
    const at::Tensor padded = all.new_zeros({chunks * kDeltaChunk, all.size(1), all.size(2)});
    padded.narrow(0, padding_, count).copy_(all.narrow(0, row, count));
    return padded.unflatten(0, {chunks, kDeltaChunk}).transpose(1, 2).contiguous();
  };
  queries_ = chunked(tokens.queries);
  keys_ = chunked(tokens.keys);
  const at::Tensor strengths = chunked(tokens.strengths);

  // The decay from the chunk's start to each token, as a logarithm, and from each token to each later one.
  const at::Tensor elapsed = chunked(tokens.log_decays).cumsum(2);
  const at::Tensor between = elapsed.sub(elapsed.mT()).tril_().exp_().tril_();
  const at::Tensor from_start = elapsed.exp();

  // Each token corrects what the earlier ones have written under its key, which is a triangular system.
  const at::Tensor solution =
      InvertUnitLower(keys_.matmul(keys_.mT()).mul_(between).mul_(strengths)).mul_(strengths.mT());
  changes_ = solution.matmul(chunked(tokens.values));
  recall_ = solution.mul_(from_start.mT()).matmul(keys_);
  scores_ = queries_.matmul(keys_.mT()).mul_(between);
  queries_.mul_(from_start);
  keys_.mul_(between.narrow(2, kDeltaChunk - 1, 1).mT());
  decays_ = from_start.narrow(2, kDeltaChunk - 1, 1);
}

int64_t DeltaSpan::AdvanceChunk(const at::Tensor& state, const at::Tensor& out) {
  const at::Tensor changes = changes_[chunk_].baddbmm_(recall_[chunk_], state, /*beta=*/1, /*alpha=*/-1);
  const at::Tensor read = queries_[chunk_].bmm(state).baddbmm_(scores_[chunk_], changes);
  state.mul_(decays_[chunk_]).baddbmm_(keys_[chunk_].mT(), changes);

  const int64_t count = std::min(kDeltaChunk - padding_, end_ - row_);
  out.narrow(0, row_, count).copy_(read.narrow(1, padding_, count).transpose(0, 1));
  row_ += count;
  padding_ = 0;
  ++chunk_;
  return count;
}

}  // namespace ballast
