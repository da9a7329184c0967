#include "core/cache/state_block.h"

#include <algorithm>
#include <utility>

#include "core/base/digest.h"

namespace ballast {
namespace {

uint64_t Checksum(std::span<const std::byte> slab) { return Digest().WithAll(slab).low | 1; }

}  // namespace

StateBlock::StateBlock(const StateShape& shape, Reservation charge)
    : shape_(shape), charge_(std::move(charge)), buffer_(shape.block_bytes()) {}

StateBlock::StateBlock(const StateShape& shape, std::unique_ptr<SpillFile> file)
    : shape_(shape), file_(std::move(file)), checksums_(shape.layers) {}

std::span<std::byte> StateBlock::slab(int64_t layer) const {
  return {buffer_.data() + layer * shape_.slab_bytes, static_cast<size_t>(shape_.slab_bytes)};
}

bool StateBlock::ReadSlab(int64_t layer, std::span<std::byte> out) const {
  const bool written = checksums_[layer] != 0;
  if (written && file_->Read(layer * shape_.slab_bytes, out) && Checksum(out) == checksums_[layer])
    return true;
  std::ranges::fill(out, std::byte{0});
  return !written;
}

bool StateBlock::WriteSlab(int64_t layer, std::span<const std::byte> in) {
  checksums_[layer] = Checksum(in);
  return file_->Write(layer * shape_.slab_bytes, in);
}

bool StateBlock::Spill(SpillFolder& folder) {
  file_ = folder.Create(shape_.block_charge());
  checksums_.resize(shape_.layers);
  for (int64_t layer = 0; file_ && layer < shape_.layers; ++layer) {
    if (!WriteSlab(layer, slab(layer))) file_ = nullptr;
  }
  if (!file_) return false;
  buffer_ = {};
  charge_ = {};
  return true;
}

BlockPtr StateBlock::ReadBack(Reservation charge) const {
  auto copy = std::make_shared<StateBlock>(shape_, std::move(charge));
  for (int64_t layer = 0; layer < shape_.layers; ++layer) {
    if (!ReadSlab(layer, copy->slab(layer))) return nullptr;
  }
  return copy;
}

void StateBlock::AddCacheHolds(int count) {
  cache_holds_ += count;
  charge_.Relabel(cache_holds_ > 0 ? Purpose::kCache : Purpose::kState);
}

}  // namespace ballast
