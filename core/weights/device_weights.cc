#include "core/weights/device_weights.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/log.h"

namespace ballast {
namespace {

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
    : pager_(pager) {
  if (vector_bytes > 0) {
    vectors_charge_ = pager.memory().Reserve(Purpose::kWeights, Lifetime::kModel,
                                             device().Footprint(vector_bytes), device().id());
    vectors_ = pager.Allocate(vector_bytes);
  }
  for (const DeviceMatrix& matrix : matrices) Cut(matrix);
  share_.emplace(pager, model, order_, offload, vector_bytes, experts);
}

void DeviceWeights::Cut(const DeviceMatrix& matrix) {
  const int64_t capacity = device().traits().slice_bytes;
  const int64_t all_rows = matrix.stored.rows();
  int64_t most_rows = matrix.stored.RowsFittingGpu(capacity);
  if (most_rows == 0)
    FailFile("a row of {} is more than {} takes at once", FormatBytes(matrix.stored.Narrow(0, 1).GpuBytes()),
             device().traits().name);
  if (most_rows < all_rows && most_rows > kGpuTileRows) most_rows -= most_rows % kGpuTileRows;

  std::vector<Slice>& slices = slices_.emplace_back();
  for (int64_t first = 0; first < all_rows; first += most_rows) {
    const StoredSlice slice = matrix.stored.Narrow(first, std::min(most_rows, all_rows - first));
    const bool joins = !chunks_.empty() && chunks_.back().stays == matrix.stays &&
                       (!matrix.apart || first > 0) &&
                       RoundUp(chunks_.back().bytes, kGpuSliceAlignment) + slice.GpuBytes() <= capacity;
    if (!joins) order_.push_back(&chunks_.emplace_back());
    Chunk& chunk = chunks_.back();
    chunk.stays = matrix.stays;
    slices.push_back({first, slice.rows(), chunks_.size() - 1, RoundUp(chunk.bytes, kGpuSliceAlignment)});
    slice.ForEachPart([&](const StoredSlice::Part& part) {
      const int64_t offset = RoundUp(chunk.bytes, kGpuSliceAlignment);
      chunk.parts.push_back({part.file, part.offset, part.bytes, offset});
      chunk.bytes = offset + part.bytes;
    });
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
