#include "core/memory/heap/heap_meter.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/log.h"
#include "core/base/passing.h"
#include "core/base/units.h"
#include "core/memory/heap/team.h"
#include "core/os/process.h"

namespace ballast {
namespace {

// Code that checks a large allocation may still take a small one for granted, as error handling itself does.
constexpr int64_t kLeastRefusable = 64 * kKiB;
// So small blocks may pass a refusal by this much, which the runtime's headroom covers.
constexpr int64_t kOverdraft = 2 * kMiB;
// Small blocks ask for room in steps, and this much of their free memory is not worth a trim.
constexpr int64_t kArenaStep = kMiB;
// oneDNN maps hundreds of KiB for each kernel that it compiles, and writes a few.
constexpr int64_t kLargestMeasuredMapping = 512 * kKiB;

}  // namespace

HeapMeter::HeapMeter(Reservation reservation, Options options)
    : team_(Team::OfThisThread().shared_from_this()),
      options_(std::move(options)),
      reservation_(std::move(reservation)),
      capacity_(reservation_.bytes() + options_.prepaid),
      heap_room_(options_.prepaid) {
  const std::scoped_lock lock(team_->mutex);
  outer_ = std::exchange(team_->meter, this);
}

HeapMeter::~HeapMeter() {
  if (open_) Close();
}

Reservation HeapMeter::Close() {
  TrimArena(kArenaStep);
  {
    Lock lock(team_->mutex);
    team_->settled.wait(lock, [this] { return waiting_ == 0; });
    open_ = false;
    team_->meter = outer_;
  }
  if (overdrawn_ > 2 * kOverdraft) {
    Log(LogLevel::kWarning,
        "a library took {} that the budget had no room for, where it could not be stopped",
        FormatBytes(overdrawn_));
  }
  return std::move(reservation_);
}

int64_t HeapMeter::spare() const {
  const std::scoped_lock lock(team_->mutex);
  return capacity_ - drawn_ - heap_room_;
}

int64_t HeapMeter::extended_bytes() const {
  const std::scoped_lock lock(team_->mutex);
  return extended_;
}

void HeapMeter::RethrowRefusal() const {
  const HeapPause pause;
  const std::scoped_lock lock(team_->mutex);
  if (refusal_) throw Error(*refusal_);
}

void HeapMeter::GrowTo(int64_t capacity) {
  Lock lock(team_->mutex);
  const int64_t lacking = capacity - capacity_;
  if (lacking <= 0) return;
  lock.unlock();
  try {
    reservation_.Grow(lacking);
    lock.lock();
    capacity_ += lacking;
    extended_ += lacking;
  } catch (...) {
    Error error = CurrentError();
    lock.lock();
    unobtainable_ = std::min(unobtainable_, capacity);
    if (!refusal_) refusal_ = std::move(error);
  }
}

bool HeapMeter::Secure(Lock& lock, const std::function<int64_t()>& wanted) {
  for (int64_t capacity = wanted(); capacity > capacity_; capacity = wanted()) {
    if (capacity >= unobtainable_) return false;
    ++waiting_;
    lock.unlock();
    team_->RunOnGrower([this, capacity] { GrowTo(capacity); });
    lock.lock();
    --waiting_;
    team_->settled.notify_all();
  }
  return true;
}

bool HeapMeter::Draw(int64_t bytes) {
  const HeapPause pause;
  Lock lock(team_->mutex);
  if (!open_) return false;
  // Room that the heap has finished with is taken back before any more is asked for.
  if (drawn_ + bytes + heap_room_ > capacity_)
    heap_room_ = std::min(heap_room_, std::max(heap_bytes(), options_.prepaid));
  if (refusal_ ||
      !Secure(lock, [this, bytes] { return drawn_ + bytes + std::max(heap_room_, heap_bytes() + cushion_); }))
    throw Error(*refusal_);
  drawn_ += bytes;
  return true;
}

void HeapMeter::Return(int64_t bytes) {
  const std::scoped_lock lock(team_->mutex);
  drawn_ -= bytes;
}

int64_t HeapMeter::GrowthFor(Block block) const {
  return block.mapped ? block.bytes : std::max<int64_t>(arena_ + block.bytes - arena_peak_, 0);
}

void HeapMeter::MeasureMappings() {
  const int64_t page = getpagesize();
  for (auto& [data, mapping] : mappings_) {
    std::array<unsigned char, kLargestMeasuredMapping / (4 * kKiB)> pages{};
    if (mapping.bytes > kLargestMeasuredMapping || mincore(data, mapping.bytes, pages.data()) != 0) continue;
    const int64_t resident = page * std::ranges::count_if(pages, [](unsigned char bits) { return bits & 1; });
    mapped_ += resident - std::exchange(mapping.counted, resident);
  }
}

bool HeapMeter::Widen(Lock& lock, Block block, Failure failure) {
  if (!refusal_) MeasureMappings();
  const int64_t step = block.bytes < kLeastRefusable ? kArenaStep : 0;
  const int64_t cushion = failure == Failure::kThrown ? cushion_ : 0;
  const auto room = [&] { return std::max(heap_room_, heap_bytes() + GrowthFor(block) + step); };
  if (!Secure(lock, [&] { return drawn_ + room() + cushion; })) return false;
  heap_room_ = room();
  return true;
}

bool HeapMeter::Count(Lock& lock, Block block, Failure failure) {
  if (failure == Failure::kChecked && block.bytes < kLeastRefusable) failure = Failure::kUnchecked;
  if (failure == Failure::kChecked && refusal_) return false;
  const int64_t growth = GrowthFor(block);
  const bool fits = growth == 0 || heap_bytes() + growth <= heap_room_;
  if (!fits && failure == Failure::kThrown && (std::uncaught_exceptions() > 0 || !options_.may_throw()))
    failure = Failure::kUnchecked;
  const bool widened = !fits && Widen(lock, block, failure);
  if (!fits && !widened) {
    const int64_t excess = drawn_ + heap_bytes() + GrowthFor(block) - capacity_;
    if (failure != Failure::kUnchecked && (block.bytes >= kLeastRefusable || excess > kOverdraft))
      return false;
    overdrawn_ = std::max(overdrawn_, excess);
  }
  (block.mapped ? mapped_ : arena_) += block.bytes;
  arena_peak_ = std::max(arena_peak_, arena_);
  if (widened) {
    ++waiting_;
    lock.unlock();
    options_.trim();
    lock.lock();
    --waiting_;
    team_->settled.notify_all();
  }
  return true;
}

bool HeapMeter::Admit(Team& team, Block block, Failure failure) {
  const HeapPause pause;
  Lock lock(team.mutex);
  return team.meter == nullptr || team.meter->Count(lock, block, failure);
}

// The block may be older than the meter. Its memory is free all the same, but a count below zero would hand
// out room that is charged to someone else.
void HeapMeter::Release(Team& team, Block block) {
  const std::scoped_lock lock(team.mutex);
  if (team.meter == nullptr) return;
  int64_t& count = block.mapped ? team.meter->mapped_ : team.meter->arena_;
  count = std::max<int64_t>(count - block.bytes, 0);
}

void HeapMeter::AdmitMapping(Team& team, void* data, int64_t bytes) {
  const HeapPause pause;
  Lock lock(team.mutex);
  HeapMeter* meter = team.meter;
  if (meter == nullptr) return;
  meter->Count(lock, {bytes, true}, Failure::kUnchecked);
  meter->mappings_[data] = {bytes, bytes};
}

void HeapMeter::ReleaseMapping(Team& team, void* data, int64_t bytes) {
  const HeapPause pause;
  const std::scoped_lock lock(team.mutex);
  HeapMeter* meter = team.meter;
  if (meter == nullptr) return;
  const auto found = meter->mappings_.find(data);
  if (found == meter->mappings_.end() || found->second.bytes > bytes) return;
  meter->mapped_ = std::max<int64_t>(meter->mapped_ - found->second.counted, 0);
  meter->mappings_.erase(found);
}

void HeapMeter::TrimArena(int64_t least_slack) {
  Lock lock(team_->mutex);
  if (arena_peak_ - arena_ < least_slack) return;
  lock.unlock();
  TrimHeap();
  lock.lock();
  arena_peak_ = arena_;
}

void HeapMeter::EndWatch() {
  team_->watched = false;
  TrimArena(4 * kArenaStep);
  RethrowRefusal();
}

void WatchHeap(const std::function<void()>& call) {
  HeapMeter* meter = membership.team == nullptr ? nullptr : membership.team->meter;
  if (meter == nullptr) {
    call();
    return;
  }
  meter->RethrowRefusal();
  meter->team_->watched = true;
  try {
    call();
  } catch (...) {
    meter->EndWatch();
    throw;
  }
  meter->EndWatch();
}

void LetOthersPassUnwatched() {
  Team* team = membership.team;
  const bool watched = team != nullptr && team->watched.exchange(false);
  {
    const HeapPause for_their_own_calls(HeapPause::kResumed);
    LetOthersPass();
  }
  if (watched) team->watched = true;
}

bool HeapWasRefused() {
  Team* team = membership.team;
  if (team == nullptr || !team->watched) return false;
  const std::scoped_lock lock(team->mutex);
  return team->meter != nullptr && team->meter->refusal_;
}

HeapCushion::HeapCushion(int64_t bytes)
    : meter_(membership.team != nullptr && membership.team->watched ? membership.team->meter : nullptr),
      bytes_(std::min(bytes, kSaturated)) {
  if (meter_ == nullptr) return;
  const HeapPause pause;
  HeapMeter::Lock lock(meter_->team_->mutex);
  const auto wanted = [this] { return meter_->drawn_ + meter_->heap_bytes() + meter_->cushion_ + bytes_; };
  if (!meter_->Secure(lock, wanted)) throw Error(*meter_->refusal_);
  meter_->cushion_ += bytes_;
}

HeapCushion::~HeapCushion() {
  if (meter_ == nullptr) return;
  const std::scoped_lock lock(meter_->team_->mutex);
  meter_->cushion_ -= bytes_;
}

HeapPause::HeapPause(State state) : was_paused_(std::exchange(membership.paused, state == kPaused)) {}

HeapPause::~HeapPause() { membership.paused = was_paused_; }

}  // namespace ballast
