#include "core/weights/device_pager.h"

#include <algorithm>
#include <ranges>

#include "core/base/arithmetic.h"
#include "core/os/anonymous_buffer.h"
#include "core/weights/expert_cache.h"

namespace ballast {
namespace {

constexpr auto kMarginLasts = std::chrono::minutes(1);
// Host copies leave this much, so that each new request does not cost one.
constexpr int64_t kSpareHostBytes = 16 * kMiB;

int64_t CopyBytes(const Chunk& chunk) { return AnonymousBuffer::Footprint(chunk.bytes); }

}  // namespace

DevicePager::Share::Share(DevicePager& pager, const std::string& model, std::span<Chunk* const> chunks,
                          double offload, int64_t fixed, ExpertCache* experts)
    : pager_(pager), chunks_(chunks), fixed_(fixed), experts_(experts), resident_(fixed) {
  std::vector<Chunk*> evictable;
  std::ranges::copy_if(chunks, std::back_inserter(evictable),
                       [](const Chunk* chunk) { return !chunk->stays; });
  std::vector<int64_t> sizes;
  for (const size_t index : SpreadOrder(evictable.size())) {
    ranked_.push_back(evictable[index]);
    sizes.push_back(FootprintOf(*evictable[index]));
  }
  keepable_ = FindKeepable(sizes, offload);

  const std::scoped_lock lock(pager_.mutex_);
  counters_ = pager_.device_shares_.Add(
      on_device_, model, keepable_.bytes + (experts_ == nullptr ? 0 : experts_->keepable_bytes()));
  if (experts_ != nullptr) experts_->CountIn(counters_);
  host_counters_ = pager_.host_shares_.Add(on_host_, model, 0);
  counters_->paged_in += fixed_;
}

DevicePager::Share::~Share() {
  {
    const std::scoped_lock lock(pager_.mutex_);
    pager_.device_shares_.Remove(on_device_);
    pager_.host_shares_.Remove(on_host_);
  }
  for (Chunk* chunk : chunks_) {
    DropCopy(*chunk);
    if (chunk->kept) Evict(*chunk);
  }
  counters_->evicted += fixed_;
  pager_.device_.Trim();
}

void DevicePager::Share::Evict(Chunk& chunk) {
  chunk.kept = nullptr;
  chunk.charge = {};
  pager_.freed_ = true;
  if (!chunk.filled.exchange(false)) return;
  counters_->evicted += chunk.bytes;
  resident_ -= chunk.bytes;
}

void DevicePager::Share::DropCopy(Chunk& chunk) {
  const int64_t bytes = chunk.copy.bytes() == 0 ? 0 : chunk.copy.Drop();
  copied_bytes_ -= bytes;
  host_counters_->evicted += bytes;
}

void DevicePager::Share::KeepStaying() {
  for (Chunk* chunk : chunks_) {
    if (!chunk->stays) continue;
    chunk->charge = pager_.memory_.Charge(Purpose::kWeights, FootprintOf(*chunk), pager_.device_.id());
    chunk->kept = pager_.Allocate(chunk->bytes);
  }
}

int64_t DevicePager::Share::OnDevice::kept_bytes() const {
  return owner.kept_bytes_ + (owner.experts_ == nullptr ? 0 : owner.experts_->kept_bytes());
}

void DevicePager::Share::OnDevice::ShrinkTo(int64_t share) {
  if (ExpertCache* experts = owner.experts_) {
    const int64_t before = experts->kept_bytes();
    experts->Limit(share - owner.keepable_.bytes);
    if (experts->kept_bytes() < before) owner.pager_.freed_ = true;
  }
  while (owner.kept_bytes_ > share) {
    Chunk& chunk = *owner.ranked_[--owner.kept_];
    owner.kept_bytes_ -= owner.FootprintOf(chunk);
    owner.Evict(chunk);
  }
}

void DevicePager::Share::GrowTo(int64_t share) {
  for (; kept_ < keepable_.count && kept_bytes_ + FootprintOf(*ranked_[kept_]) <= share; ++kept_) {
    Chunk& chunk = *ranked_[kept_];
    std::optional<Reservation> charge =
        pager_.memory_.TryCharge(Purpose::kWeights, FootprintOf(chunk), pager_.device_.id());
    if (!charge) return;
    chunk.kept = pager_.device_.Allocate(chunk.bytes, BufferUse::kWeights);
    chunk.charge = std::move(*charge);
    kept_bytes_ += FootprintOf(chunk);
  }
}

void DevicePager::Share::OnHost::ShrinkTo(int64_t share) {
  for (Chunk* chunk : owner.ranked_) {
    if (owner.copied_bytes_ <= share) return;
    owner.DropCopy(*chunk);
  }
}

void DevicePager::Share::GrowCopiesTo(int64_t share, bool looping) {
  for (Chunk* chunk : ranked_ | std::views::drop(kept_) | std::views::reverse) {
    // Page-locking costs more than one trip through the ring.
    if (chunk->copy.bytes() > 0 || !(looping || chunk->streamed)) continue;
    const int64_t bytes = CopyBytes(*chunk);
    if (copied_bytes_ + bytes > share) return;
    std::optional<Reservation> charge = pager_.memory_.TryCharge(Purpose::kWeights, bytes);
    if (!charge) return;
    chunk->copy.Allow(std::move(*charge));
    copied_bytes_ += bytes;
    host_counters_->paged_in += bytes;
  }
}

void DevicePager::Share::Settle(bool looping) {
  SettleDevice(looping);
  SettleHost(looping);
}

void DevicePager::Share::SettleDevice(bool looping) {
  const std::scoped_lock lock(pager_.mutex_);
  const int64_t share = pager_.device_shares_.BeginPass(on_device_, looping, pager_.TakeDeviceCapacity());
  pager_.ReturnFreed();
  GrowTo(share);
}

void DevicePager::Share::SettleHost(bool looping) {
  const int64_t capacity = pager_.memory_.Snapshot().free() + pager_.Reclaimable(kHost) - kSpareHostBytes;
  int64_t wanted = 0;
  for (const Chunk* chunk : ranked_ | std::views::drop(kept_)) wanted += CopyBytes(*chunk);
  const std::scoped_lock lock(pager_.mutex_);
  pager_.host_shares_.SetWanted(on_host_, wanted);
  GrowCopiesTo(pager_.host_shares_.BeginPass(on_host_, looping, capacity), looping);
}

void DevicePager::Share::Fill() {
  std::vector<Chunk*> kept;
  std::ranges::copy_if(chunks_, std::back_inserter(kept),
                       [](const Chunk* chunk) { return chunk->kept != nullptr; });
  pager_.uploader_.Begin(kept);
  try {
    if (!kept.empty()) pager_.uploader_.Use(kept.size() - 1);
  } catch (...) {
    EndPass();
    throw;
  }
  EndPass();
}

void DevicePager::Share::Keep(bool looping) {
  SettleDevice(looping);
  if (std::ranges::any_of(chunks_, [](const Chunk* chunk) { return chunk->kept && !chunk->filled; })) Fill();
}

void DevicePager::Share::EndPass() {
  for (const Chunk* chunk : pager_.uploader_.End()) {
    counters_->paged_in += chunk->bytes;
    (chunk->kept ? resident_ : counters_->evicted) += chunk->bytes;
  }
  // What is charged and holds nothing would make the runtime look smaller than it is.
  for (Chunk* chunk : ranked_) {
    if (chunk->filled || !chunk->copy.made()) DropCopy(*chunk);
  }
}

void DevicePager::Share::Rest() {
  const std::scoped_lock lock(pager_.mutex_);
  pager_.device_shares_.Rest(on_device_);
  pager_.host_shares_.Rest(on_host_);
}

void DevicePager::Share::Release() {
  const std::scoped_lock lock(pager_.mutex_);
  pager_.device_shares_.Release(on_device_);
  pager_.ReturnFreed();
  pager_.host_shares_.Release(on_host_);
}

int64_t DevicePager::Share::ResidentBytes(DeviceId device) const {
  if (device == kHost) return copied_bytes_;
  return resident_ + (experts_ == nullptr ? 0 : experts_->resident_bytes());
}

DevicePager::Step::Step(DevicePager& pager) : pager_(pager) {
  const std::scoped_lock lock(pager_.mutex_);
  pager_.stepping_ = std::this_thread::get_id();
}

DevicePager::Step::~Step() {
  const std::scoped_lock lock(pager_.mutex_);
  pager_.stepping_.reset();
}

DevicePager::DevicePager(Accelerator& device, MemoryManager& memory, int threads, PageCache page_cache)
    : device_(device), memory_(memory), uploader_(device, memory, threads, page_cache) {
  for (const DeviceId tier : {kHost, device.id()})
    memory_.AddReclaimer(*this, MemoryManager::Holding::kEvictable, tier);
}

DevicePager::~DevicePager() { memory_.RemoveReclaimer(*this); }

void DevicePager::ReturnFreed() {
  if (freed_.exchange(false)) device_.Trim();
}

int64_t DevicePager::TakeDeviceCapacity() {
  if (Clock::now() > margin_ends_) margin_ = 0;
  // What is committed is left free, though it may be unused, or the shares would change with each step's
  // size.
  const int64_t room = memory_.Snapshot(device_.id()).uncommitted();
  return std::exchange(keeps_nothing_, false) ? 0 : room - margin_;
}

BufferPtr DevicePager::Allocate(int64_t bytes) {
  try {
    return device_.Allocate(bytes, BufferUse::kWeights);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDeviceFull) throw;
  }
  Shed();
  return device_.Allocate(bytes, BufferUse::kWeights);
}

void DevicePager::Shed() {
  while (Reclaim(kSaturated, device_.id())) continue;
  device_.Trim();
  ++sheds_;
  keeps_nothing_ = true;
  margin_ = std::clamp(2 * margin_, 2 * device_.traits().slice_bytes, device_.traits().capacity);
  margin_ends_ = Clock::now() + kMarginLasts;
}

std::vector<ModelPaging> DevicePager::Report() const {
  const std::scoped_lock lock(mutex_);
  std::vector<ModelPaging> report = host_shares_.Report();
  std::ranges::move(device_shares_.Report(), std::back_inserter(report));
  return report;
}

int64_t DevicePager::Reclaimable(DeviceId device) const {
  const std::scoped_lock lock(mutex_);
  return (device == kHost ? host_shares_ : device_shares_).KeptBytes();
}

bool DevicePager::Reclaim(int64_t bytes, DeviceId device) {
  const std::scoped_lock lock(mutex_);
  if (device == kHost) return host_shares_.Shrink(bytes);
  if (stepping_ && stepping_ != std::this_thread::get_id()) return false;
  const bool shrunk = device_shares_.Shrink(bytes);
  ReturnFreed();
  return shrunk;
}

}  // namespace ballast
