#include "core/state/state_block.h"

#include <algorithm>

#include "core/base/digest.h"
#include "core/base/error.h"

namespace ballast {
namespace {

uint64_t Checksum(std::span<const std::byte> slab) { return Digest().WithAll(slab).low | 1; }

}  // namespace

BlockPtr StateBlock::Make(const BlockShape& shape, Reservation charge) {
  try {
    return std::make_shared<StateBlock>(shape, std::move(charge));
  } catch (const Error& error) {
    // Its request is worth sending again, to a daemon that has been restarted.
    if (shape.gpu != nullptr && shape.gpu->ReadLastingError())
      throw Error(ErrorCode::kUnavailable, error.what());
    if (error.code() != ErrorCode::kDeviceFull) throw;
    return nullptr;
  }
}

StateBlock::StateBlock(const BlockShape& shape, Reservation charge)
    : shape_(shape), charge_(std::move(charge)) {
  if (place() == kHost) {
    in_ram_ = AnonymousBuffer(shape.block_bytes());
  } else {
    on_gpu_ = shape.gpu->Allocate(shape.block_bytes(), BufferUse::kState);
  }
}

StateBlock::StateBlock(const BlockShape& shape, std::unique_ptr<SpillFile> file)
    : shape_(shape), file_(std::move(file)), checksums_(shape.layers) {}

std::span<std::byte> StateBlock::slab(int64_t index) const {
  return {in_ram_.data() + index * shape_.slab_bytes, static_cast<size_t>(shape_.slab_bytes)};
}

bool StateBlock::ReadSlab(int64_t index, std::span<std::byte> out) const {
  if (file_) {
    const bool written = checksums_[index] != 0;
    if (written && file_->Read(index * shape_.slab_bytes, out) && Checksum(out) == checksums_[index])
      return true;
    std::ranges::fill(out, std::byte{0});
    return !written;
  }
  if (on_gpu_) {
    shape_.gpu->Read(*on_gpu_, index * shape_.slab_bytes, out);
  } else {
    std::ranges::copy(slab(index), out.begin());
  }
  return true;
}

bool StateBlock::WriteSlab(int64_t index, std::span<const std::byte> in) {
  if (file_) {
    checksums_[index] = Checksum(in);
    return file_->Write(index * shape_.slab_bytes, in);
  }
  if (on_gpu_) {
    shape_.gpu->Write(in, *on_gpu_, index * shape_.slab_bytes);
  } else {
    std::ranges::copy(in, slab(index).begin());
  }
  return true;
}

bool StateBlock::CopySlabFrom(const StateBlock& other, int64_t index) {
  return place() == kHost ? other.ReadSlab(index, slab(index)) : WriteSlab(index, other.slab(index));
}

bool StateBlock::CopyFrom(const StateBlock& other) {
  // If neither is in RAM, a slab at a time passes through the runtime's headroom.
  std::vector<std::byte> passing(place() == kHost || other.place() == kHost ? 0 : shape_.slab_bytes);
  for (int64_t index = 0; index < shape_.layers; ++index) {
    const bool copied = passing.empty() ? CopySlabFrom(other, index)
                                        : other.ReadSlab(index, passing) && WriteSlab(index, passing);
    if (!copied) return false;
  }
  return true;
}

bool StateBlock::MoveTo(StateBlock lower) {
  if (!lower.CopyFrom(*this)) return false;
  SwapPlaces(lower);
  return true;
}

void StateBlock::SwapPlaces(StateBlock& copy) {
  const DeviceId from = place();
  std::swap(charge_, copy.charge_);
  std::swap(in_ram_, copy.in_ram_);
  std::swap(on_gpu_, copy.on_gpu_);
  std::swap(file_, copy.file_);
  std::swap(checksums_, copy.checksums_);
  TellHolders(from);
}

void StateBlock::TellHolders(DeviceId from) {
  Relabel();
  for (auto next = holders_.begin(); next != holders_.end();) (*next++)->Moved(*this, from);
}

bool StateBlock::Spill(SpillFolder& folder) {
  if (pinned()) return false;
  if (on_gpu_) {
    if (std::optional<Reservation> charge = folder.ReserveRam(shape_.block_charge(kHost)))
      return MoveTo({shape_, std::move(*charge)});
  }
  std::unique_ptr<SpillFile> file = folder.Create(shape_.block_charge(kDisk));
  return file && MoveTo({shape_, std::move(file)});
}

BlockPtr StateBlock::ReadBack(Reservation charge) const {
  const BlockPtr copy = Make(shape_, std::move(charge));
  return copy && copy->CopyFrom(*this) ? copy : nullptr;
}

void StateBlock::AddHolder(Holder& holder) {
  holders_.insert(&holder);
  Relabel();
}

void StateBlock::RemoveHolder(Holder& holder) {
  holders_.erase(&holder);
  Relabel();
  if (holders_.size() == 1) (*holders_.begin())->LeftAlone();
}

void StateBlock::Relabel() { charge_.Relabel(holders_.empty() ? Purpose::kState : Purpose::kCache); }

}  // namespace ballast
