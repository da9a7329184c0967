#include "core/weights/device_weights.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/log.h"

namespace ballast {
namespace {

// Libraries choose their kernels by the alignment of addresses and sizes, so a slice has the best wherever it
// is.
constexpr int64_t kSliceAlignment = 256;
constexpr int64_t kGpuTileRows = 64;

}  // namespace

DeviceWeights::Pass::Pass(DeviceWeights& weights, size_t matrices, bool looping) : weights_(weights) {
  const size_t chunks = matrices == 0 ? 0 : weights.slices_[matrices - 1].back().chunk + 1;
  weights.share_->Settle(looping);
  weights.pager_.uploader().Begin(std::span(weights.order_).first(chunks));
  weights.pass_ = this;
}

DeviceWeights::Pass::Pass(DeviceWeights& weights, size_t matrix)
    : weights_(weights), first_chunk_(weights.slices_[matrix].front().chunk) {
  const size_t chunks = weights.slices_[matrix].back().chunk + 1 - first_chunk_;
  weights.pager_.uploader().Begin(std::span(weights.order_).subspan(first_chunk_, chunks));
  weights.pass_ = this;
}

DeviceWeights::Pass::~Pass() {
  weights_.pass_ = nullptr;
  try {
    weights_.share_->EndPass();
  } catch (...) {
    // Reading a step's result has failed in the same way.
    Log(LogLevel::kError, "{} has failed: {}", weights_.device().traits().name, CurrentError().what());
  }
}

DeviceWeights::DeviceWeights(DevicePager& pager, const std::string& model,
                             std::span<const DeviceMatrix> matrices, double offload, int64_t vector_bytes,
                             ExpertCache* experts)
    : pager_(pager),
      vectors_charge_(pager.memory().Reserve(Purpose::kWeights, Lifetime::kModel,
                                             device().Footprint(vector_bytes), device().id())),
      vectors_(pager.Allocate(vector_bytes)) {
  for (const DeviceMatrix& matrix : matrices) Cut(matrix);
  share_.emplace(pager, model, order_, offload, vector_bytes, experts);
}

void DeviceWeights::Cut(const DeviceMatrix& matrix) {
  const int64_t capacity = device().traits().slice_bytes;
  int64_t most_rows = capacity / matrix.row_bytes;
  if (most_rows == 0)
    FailFile("a row of {} is more than {} takes at once", FormatBytes(matrix.row_bytes),
             device().traits().name);
  if (most_rows < matrix.rows && most_rows > kGpuTileRows) most_rows -= most_rows % kGpuTileRows;

  std::vector<Slice>& slices = slices_.emplace_back();
  for (int64_t first = 0; first < matrix.rows; first += most_rows) {
    const int64_t rows = std::min(most_rows, matrix.rows - first);
    const int64_t bytes = rows * matrix.row_bytes;
    const bool joins = !chunks_.empty() && chunks_.back().stays == matrix.stays &&
                       (!matrix.apart || first > 0) &&
                       RoundUp(chunks_.back().bytes, kSliceAlignment) + bytes <= capacity;
    if (!joins) order_.push_back(&chunks_.emplace_back());
    Chunk& chunk = chunks_.back();
    const int64_t offset = RoundUp(chunk.bytes, kSliceAlignment);
    chunk.parts.push_back({matrix.file, matrix.offset + first * matrix.row_bytes, bytes, offset});
    chunk.bytes = offset + bytes;
    chunk.stays = matrix.stays;
    slices.push_back({first, rows, chunks_.size() - 1, offset});
  }
}

int64_t DeviceWeights::staying_bytes() const {
  int64_t bytes = 0;
  for (const Chunk& chunk : chunks_) bytes += chunk.stays ? device().Footprint(chunk.bytes) : 0;
  return bytes;
}

void DeviceWeights::LoadStaying() {
  share_->KeepStaying();
  share_->Fill();
}

void DeviceWeights::LoadShare() {
  share_->Settle(false);
  share_->Fill();
}

}  // namespace ballast
