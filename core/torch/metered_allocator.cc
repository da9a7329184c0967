#include "core/torch/metered_allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/util/ParallelGuard.h>
#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>
#include <optional>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/memory/heap/heap_meter.h"
#include "core/memory/heap/team.h"
#include "core/os/anonymous_buffer.h"
#include "core/os/page_ranges.h"
#include "core/torch/library_buffers.h"
#include "core/torch/transform_bounds.h"

namespace ballast {

struct Meter {
  std::optional<HeapMeter> heap;  // Which holds the reservation while the scope lasts.
  const Team* team = nullptr;     // Whose tensors it counts.
  std::shared_ptr<Meter> outer;   // That of a step that this one's is passing.
  Reservation outliving;          // Afterwards, for the tensors that are left.
  int64_t live = 0;
  int64_t kept = 0;
  bool open = true;
  bool mapped = false;
  std::multimap<int64_t, void*> kept_blocks;  // The small ones, by size.
  PageRanges kept_pages;

  void FreeKeptDownTo(int64_t bytes) {
    while (kept + kept_pages.bytes() > bytes && !kept_blocks.empty()) {
      const auto largest = std::prev(kept_blocks.end());
      std::free(largest->second);
      kept -= largest->first;
      kept_blocks.erase(largest);
    }
    kept_pages.Unmap(kept_pages.bytes() - std::max<int64_t>(bytes, 0));
  }
};

namespace {

// Precedes each block's data. LibTorch's raw interface hands the deleter nothing but the data's address.
struct alignas(64) Header {
  std::shared_ptr<Meter> meter;  // Null outside a scope, where the runtime's charge covers it.
  int64_t bytes = 0;
};

// Guards the current meter and every Meter's fields. Reclaiming frees tensors, so nothing waits for room
// under it.
std::mutex meter_mutex;
std::shared_ptr<Meter> current_meter;

constexpr int64_t kLeastMapped = 32 * kKiB;
// A step's first mapping leaves this much of its reservation to small blocks.
constexpr int64_t kLeftForSmall = 128 * kKiB;

// What it takes from malloc, or in whole pages.
int64_t BlockBytes(size_t data_bytes) {
  const int64_t bytes =
      RoundUp(static_cast<int64_t>(data_bytes), 64) + 3 * static_cast<int64_t>(sizeof(Header));
  return bytes < kLeastMapped ? bytes : AnonymousBuffer::Footprint(bytes);
}

void* AllocateBlock(int64_t bytes) {
  void* block = std::aligned_alloc(alignof(Header), bytes - 2 * sizeof(Header));
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void* TakeKept(Meter& meter, int64_t bytes) {
  if (bytes >= kLeastMapped) return meter.kept_pages.Take(bytes);
  const auto kept = meter.kept_blocks.extract(bytes);
  if (!kept) return nullptr;
  meter.kept -= bytes;
  return kept.mapped();
}

void* TakeNew(Meter& meter, int64_t bytes) {
  const int64_t spare = meter.heap->spare();
  meter.FreeKeptDownTo(spare);
  if (bytes < kLeastMapped) return AllocateBlock(bytes);
  // One mapping for the step can have large pages, and its free parts can join.
  const int64_t rest =
      std::exchange(meter.mapped, true)
          ? 0
          : AnonymousBuffer::Footprint(std::max<int64_t>(spare - meter.kept - kLeftForSmall, 0));
  std::byte* block = PageRanges::Map(bytes + rest);
  if (rest > 0) meter.kept_pages.Give(block + bytes, rest);
  return block;
}

// Null if the scope has ended meanwhile.
void* Draw(Meter& meter, int64_t bytes) {
  if (!meter.heap->Draw(bytes)) return nullptr;
  const std::scoped_lock lock(meter_mutex);
  if (!meter.open) return nullptr;
  void* block = TakeKept(meter, bytes);
  if (block == nullptr) block = TakeNew(meter, bytes);
  meter.live += bytes;
  return block;
}

std::shared_ptr<Meter> CurrentMeter() {
  const std::scoped_lock lock(meter_mutex);
  return current_meter && current_meter->team == membership.team ? current_meter : nullptr;
}

// An exception that leaves an OpenMP region ends the process, unless it is one of at::parallel_for's.
bool MayThrowHere() { return omp_get_level() == 0 || c10::ParallelGuard::is_enabled(); }

void Free(void* data) {
  if (data == nullptr) return;
  const HeapPause pause;
  Header* header = static_cast<Header*>(data) - 1;
  const auto [meter, bytes] = std::move(*header);
  header->~Header();
  const std::scoped_lock lock(meter_mutex);
  if (!meter) {
    std::free(header);
    return;
  }
  meter->live -= bytes;
  if (bytes >= kLeastMapped) {
    meter->kept_pages.Give(reinterpret_cast<std::byte*>(header), bytes);
  } else {
    meter->kept_blocks.emplace(bytes, header);
    meter->kept += bytes;
  }
  if (meter->open) {
    meter->heap->Return(bytes);
    return;
  }
  meter->FreeKeptDownTo(0);
  meter->outliving.Shrink(bytes);
}

class MeteredAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    void* data = nullptr;
    if (size > 0) {
      const int64_t bytes = BlockBytes(std::min<size_t>(size, kSaturated));
      const HeapPause pause;
      std::shared_ptr<Meter> meter = CurrentMeter();
      void* block = meter ? Draw(*meter, bytes) : nullptr;
      if (block == nullptr) {
        meter = nullptr;
        block = AllocateBlock(bytes);
      }
      data = new (block) Header{std::move(meter), bytes} + 1;
    }
    return {data, data, Free, c10::Device(c10::DeviceType::CPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return Free; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

void InstallMeteredAllocator() {
  HookLibraryBuffers();
  BoundTransforms();
  static MeteredAllocator allocator;
  c10::SetCPUAllocator(&allocator, /*priority=*/100);
}

MeteredScope::MeteredScope(Reservation reservation, int64_t prepaid_heap)
    : meter_(std::make_shared<Meter>()) {
  const auto trim = [meter = meter_.get()] {
    const std::scoped_lock lock(meter_mutex);
    meter->FreeKeptDownTo(meter->heap->spare());
  };
  meter_->heap.emplace(std::move(reservation),
                       HeapMeter::Options{.prepaid = prepaid_heap, .trim = trim, .may_throw = MayThrowHere});
  const std::scoped_lock lock(meter_mutex);
  meter_->team = membership.team;
  meter_->outer = std::exchange(current_meter, meter_);
}

MeteredScope::~MeteredScope() {
  Reservation reservation = meter_->heap->Close();
  const std::scoped_lock lock(meter_mutex);
  current_meter = std::move(meter_->outer);
  meter_->open = false;
  meter_->FreeKeptDownTo(0);
  reservation.Shrink(reservation.bytes() - meter_->live);
  meter_->outliving = std::move(reservation);
}

std::shared_ptr<std::byte> MeteredScope::Allocate(int64_t bytes) {
  return {static_cast<std::byte*>(MeteredAllocator().raw_allocate(bytes)), Free};
}

void MeteredScope::RethrowRefusal() const { meter_->heap->RethrowRefusal(); }

int64_t MeteredScope::extended_bytes() const { return meter_->heap->extended_bytes(); }

}  // namespace ballast
