#include "core/weights/device_pager.h"

#include <algorithm>
#include <ranges>

#include "core/base/arithmetic.h"
#include "core/os/anonymous_buffer.h"

namespace ballast {
namespace {

constexpr auto kMarginLasts = std::chrono::minutes(1);
// Host copies leave this much, so that each new request does not cost one.
constexpr int64_t kSpareHostBytes = 16 * kMiB;

int64_t CopyBytes(const Chunk& chunk) { return AnonymousBuffer::Footprint(chunk.bytes); }

}  // namespace

DevicePager::Tenant::Tenant(DevicePager& pager, const std::string& model, std::span<Chunk* const> chunks,
                            double offload, int64_t fixed)
    : pager_(pager), chunks_(chunks), fixed_(fixed), resident_(fixed) {
  std::vector<Chunk*> evictable;
  std::ranges::copy_if(chunks, std::back_inserter(evictable),
                       [](const Chunk* chunk) { return !chunk->stays; });
  std::vector<int64_t> sizes;
  for (const size_t index : SpreadOrder(evictable.size())) {
    ranked_.push_back(evictable[index]);
    sizes.push_back(FootprintOf(*evictable[index]));
  }
  const Keepable keepable = FindKeepable(sizes, offload);
  keepable_ = keepable.count;

  const std::scoped_lock lock(pager_.mutex_);
  counters_ = pager_.counters_.Of(model);
  host_counters_ = pager_.host_counters_.Of(model);
  counters_->paged_in += fixed_;
  pager_.tenants_.push_back(this);
  pager_.residencies_.push_back({.wanted = keepable.bytes});
  pager_.host_residencies_.emplace_back();
}

DevicePager::Tenant::~Tenant() {
  {
    const std::scoped_lock lock(pager_.mutex_);
    const auto index = static_cast<ptrdiff_t>(pager_.IndexOf(*this));
    pager_.tenants_.erase(pager_.tenants_.begin() + index);
    pager_.residencies_.erase(pager_.residencies_.begin() + index);
    pager_.host_residencies_.erase(pager_.host_residencies_.begin() + index);
  }
  for (Chunk* chunk : chunks_) {
    DropCopy(*chunk);
    if (chunk->kept) Evict(*chunk);
  }
  counters_->evicted += fixed_;
  pager_.device_.Trim();
}

void DevicePager::Tenant::Evict(Chunk& chunk) {
  chunk.kept = nullptr;
  chunk.charge = {};
  pager_.freed_ = true;
  if (!std::exchange(chunk.filled, false)) return;
  counters_->evicted += chunk.bytes;
  resident_ -= chunk.bytes;
}

void DevicePager::Tenant::DropCopy(Chunk& chunk) {
  const int64_t bytes = chunk.copy.bytes() == 0 ? 0 : chunk.copy.Drop();
  copied_bytes_ -= bytes;
  host_counters_->evicted += bytes;
}

void DevicePager::Tenant::KeepStaying() {
  for (Chunk* chunk : chunks_) {
    if (!chunk->stays) continue;
    chunk->charge = pager_.memory_.Charge(Purpose::kWeights, FootprintOf(*chunk), pager_.device_.id());
    chunk->kept = pager_.Allocate(chunk->bytes);
  }
}

void DevicePager::Tenant::ShrinkTo(int64_t share) {
  while (kept_bytes_ > share) {
    Chunk& chunk = *ranked_[--kept_];
    kept_bytes_ -= FootprintOf(chunk);
    Evict(chunk);
  }
}

void DevicePager::Tenant::GrowTo(int64_t share) {
  for (; kept_ < keepable_ && kept_bytes_ + FootprintOf(*ranked_[kept_]) <= share; ++kept_) {
    Chunk& chunk = *ranked_[kept_];
    std::optional<Reservation> charge =
        pager_.memory_.TryCharge(Purpose::kWeights, FootprintOf(chunk), pager_.device_.id());
    if (!charge) return;
    chunk.kept = pager_.device_.Allocate(chunk.bytes, BufferUse::kWeights);
    chunk.charge = std::move(*charge);
    kept_bytes_ += FootprintOf(chunk);
  }
}

void DevicePager::Tenant::ShrinkCopiesTo(int64_t share) {
  for (Chunk* chunk : ranked_) {
    if (copied_bytes_ <= share) return;
    DropCopy(*chunk);
  }
}

void DevicePager::Tenant::GrowCopiesTo(int64_t share, bool looping) {
  for (Chunk* chunk : ranked_ | std::views::drop(kept_) | std::views::reverse) {
    // Pinning costs more than one trip through the ring.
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

void DevicePager::Tenant::Settle(bool looping) {
  {
    const std::scoped_lock lock(pager_.mutex_);
    ++pager_.passes_;
  }
  pager_.AssignDevice(*this, looping);
  pager_.AssignHost(*this, looping);
}

void DevicePager::Tenant::Fill() {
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

void DevicePager::Tenant::EndPass() {
  for (const Chunk* chunk : pager_.uploader_.End()) {
    counters_->paged_in += chunk->bytes;
    (chunk->kept ? resident_ : counters_->evicted) += chunk->bytes;
  }
  // What is charged and holds nothing would make the runtime look smaller than it is.
  for (Chunk* chunk : ranked_) {
    if (chunk->filled || !chunk->copy.made()) DropCopy(*chunk);
  }
}

void DevicePager::Tenant::Rest() {
  const std::scoped_lock lock(pager_.mutex_);
  const size_t index = pager_.IndexOf(*this);
  pager_.residencies_[index].looping = pager_.host_residencies_[index].looping = false;
}

void DevicePager::Tenant::Release() {
  ShrinkTo(0);
  ShrinkCopiesTo(0);
  pager_.ReturnFreed();
  const std::scoped_lock lock(pager_.mutex_);
  const size_t index = pager_.IndexOf(*this);
  pager_.residencies_[index].share = pager_.host_residencies_[index].share = 0;
}

int64_t DevicePager::Tenant::ResidentBytes(DeviceId device) const {
  return device == kHost ? copied_bytes_ : resident_;
}

DevicePager::DevicePager(Accelerator& device, MemoryManager& memory, int threads, PageCache page_cache)
    : device_(device), memory_(memory), uploader_(device, memory, threads, page_cache) {
  for (const DeviceId tier : {kHost, device.id()})
    memory_.AddReclaimer(*this, MemoryManager::Holding::kEvictable, tier);
}

DevicePager::~DevicePager() { memory_.RemoveReclaimer(*this); }

size_t DevicePager::IndexOf(const Tenant& tenant) const {
  return std::ranges::find(tenants_, &tenant) - tenants_.begin();
}

void DevicePager::ReturnFreed() {
  if (std::exchange(freed_, false)) device_.Trim();
}

void DevicePager::AssignDevice(Tenant& tenant, bool looping) {
  if (Clock::now() > margin_ends_) margin_ = 0;
  // What is committed is left free, though it may be unused, or the shares would change with each step's
  // size.
  const int64_t room = memory_.Snapshot(device_.id()).uncommitted();
  const int64_t capacity = std::exchange(keeps_nothing_, false) ? 0 : room - margin_;
  const size_t index = IndexOf(tenant);
  AssignShares(residencies_, index, looping, passes_, capacity);
  for (size_t i = 0; i < tenants_.size(); ++i) tenants_[i]->ShrinkTo(residencies_[i].share);
  ReturnFreed();
  tenant.GrowTo(residencies_[index].share);
}

void DevicePager::AssignHost(Tenant& tenant, bool looping) {
  const int64_t capacity = memory_.Snapshot().free() + Reclaimable(kHost) - kSpareHostBytes;
  const std::scoped_lock lock(mutex_);
  const size_t index = IndexOf(tenant);
  Residency& own = host_residencies_[index];
  own.wanted = 0;
  for (const Chunk* chunk : tenant.ranked_ | std::views::drop(tenant.kept_)) own.wanted += CopyBytes(*chunk);
  own.share = std::min(own.share, own.wanted);
  AssignShares(host_residencies_, index, looping, passes_, capacity);
  for (size_t i = 0; i < tenants_.size(); ++i) tenants_[i]->ShrinkCopiesTo(host_residencies_[i].share);
  tenant.GrowCopiesTo(own.share, looping);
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
  std::vector<ModelPaging> report;
  for (const DeviceId device : {kHost, device_.id()}) {
    for (const auto& [model, counters] : (device == kHost ? host_counters_ : counters_).all()) {
      report.push_back({model, device, 0, counters->paged_in, counters->evicted});
      for (const Tenant* tenant : tenants_) {
        if (tenant->counters_ == counters || tenant->host_counters_ == counters)
          report.back().resident += tenant->ResidentBytes(device);
      }
    }
  }
  return report;
}

int64_t DevicePager::Reclaimable(DeviceId device) const {
  const std::scoped_lock lock(mutex_);
  int64_t bytes = 0;
  for (const Tenant* tenant : tenants_)
    bytes += device == kHost ? tenant->copied_bytes_.load() : tenant->kept_bytes_;
  return bytes;
}

bool DevicePager::Reclaim(int64_t bytes, DeviceId device) {
  if (device == kHost) {
    const std::scoped_lock lock(mutex_);
    for (const size_t index : EvictionOrder(host_residencies_, passes_)) {
      Tenant& tenant = *tenants_[index];
      if (tenant.copied_bytes_ == 0) continue;
      tenant.ShrinkCopiesTo(std::max<int64_t>(tenant.copied_bytes_ - bytes, 0));
      host_residencies_[index].share = tenant.copied_bytes_;
      return true;
    }
    return false;
  }
  for (const size_t index : EvictionOrder(residencies_, passes_)) {
    Tenant& tenant = *tenants_[index];
    if (tenant.kept_ == 0) continue;
    tenant.ShrinkTo(std::max<int64_t>(tenant.kept_bytes_ - bytes, 0));
    residencies_[index].share = tenant.kept_bytes_;
    ReturnFreed();
    return true;
  }
  return false;
}

}  // namespace ballast
