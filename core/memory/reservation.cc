#include "core/memory/reservation.h"

#include <algorithm>
#include <utility>

#include "core/memory/memory_manager.h"

namespace ballast {

void Commitment::Grow(int64_t bytes) {
  if (bytes == 0) return;
  manager_->AddCommitment(device_, lifetime_, bytes);
  bytes_ += bytes;
}

void Commitment::Shrink(int64_t bytes) {
  if (bytes == 0) return;
  bytes_ -= bytes;
  manager_->RemoveCommitment(device_, lifetime_, bytes);
}

void Commitment::Swap(Commitment& other) noexcept {
  std::swap(manager_, other.manager_);
  std::swap(device_, other.device_);
  std::swap(lifetime_, other.lifetime_);
  std::swap(bytes_, other.bytes_);
}

Reservation::Reservation(MemoryManager* manager, DeviceId device, Purpose purpose, int64_t bytes,
                         Commitment commitment)
    : manager_(manager),
      device_(device),
      purpose_(purpose),
      bytes_(bytes),
      commitment_(std::move(commitment)) {}

void Reservation::Grow(int64_t bytes) {
  commitment_.Grow(bytes);
  try {
    if (on_host_) on_host_->Grow(bytes);
    manager_->AddCharge(device_, purpose_, bytes);
  } catch (...) {
    if (on_host_) on_host_->Shrink(on_host_->bytes() - bytes_);
    commitment_.Shrink(bytes);
    throw;
  }
  bytes_ += bytes;
}

void Reservation::Shrink(int64_t bytes) {
  if (bytes == 0) return;
  bytes_ -= bytes;
  if (on_host_) on_host_->Shrink(bytes);
  manager_->RemoveCharge(device_, purpose_, bytes);
  commitment_.Shrink(std::min(bytes, commitment_.bytes()));
}

Reservation Reservation::Split(int64_t bytes, Lifetime lifetime) {
  Reservation part(manager_, device_, purpose_, bytes, Commitment(manager_, device_, lifetime));
  part.commitment_.bytes_ = bytes;
  commitment_.bytes_ -= bytes;
  bytes_ -= bytes;
  manager_->MoveCommitment(device_, commitment_.lifetime_, lifetime, bytes);
  return part;
}

void Reservation::Relabel(Purpose purpose) {
  if (bytes_ > 0 && purpose != purpose_) manager_->MoveCharge(device_, purpose_, purpose, bytes_);
  purpose_ = purpose;
}

void Reservation::Swap(Reservation& other) noexcept {
  std::swap(manager_, other.manager_);
  std::swap(device_, other.device_);
  std::swap(purpose_, other.purpose_);
  std::swap(bytes_, other.bytes_);
  std::swap(commitment_, other.commitment_);
  std::swap(on_host_, other.on_host_);
}

}  // namespace ballast
