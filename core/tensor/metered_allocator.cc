#include "core/tensor/metered_allocator.h"

#include <c10/core/CPUAllocator.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <new>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/os/anonymous_buffer.h"
#include "core/os/page_ranges.h"
#include "core/tensor/library_buffers.h"

namespace ballast {

struct Meter {
  Reservation reservation;
  int64_t live = 0;
  int64_t kept = 0;
  int64_t extended = 0;
  bool open = true;
  std::optional<Error> refusal;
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

std::mutex meter_mutex;  // Guards the current meter and every Meter's fields.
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
  const int64_t spare = meter.reservation.bytes() - meter.live - bytes;
  meter.FreeKeptDownTo(spare);
  if (spare < 0) {
    try {
      meter.reservation.Grow(-spare);
    } catch (const Error& error) {
      meter.refusal = error;
      throw;
    }
    meter.extended -= spare;
  }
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

void* Draw(Meter& meter, int64_t bytes) {
  void* block = TakeKept(meter, bytes);
  if (block == nullptr) block = TakeNew(meter, bytes);
  meter.live += bytes;
  return block;
}

void Free(void* data) {
  if (data == nullptr) return;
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
  if (meter->open) return;
  meter->FreeKeptDownTo(0);
  meter->reservation.Shrink(bytes);
}

class MeteredAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    void* data = nullptr;
    if (size > 0) {
      const int64_t bytes = BlockBytes(std::min<size_t>(size, kSaturated));
      const std::scoped_lock lock(meter_mutex);
      void* block = current_meter ? Draw(*current_meter, bytes) : AllocateBlock(bytes);
      data = new (block) Header{current_meter, bytes} + 1;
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
  // oneDNN and ideep keep compiled code for each shape, and MKL keeps its buffers: hundreds of MiB unbounded.
  // NOLINTBEGIN(concurrency-mt-unsafe)
  setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16", 1);
  setenv("LRU_CACHE_CAPACITY", "16", 1);
  setenv("MKL_DISABLE_FAST_MM", "1", 1);
  // NOLINTEND(concurrency-mt-unsafe)
  HookLibraryBuffers();
  static MeteredAllocator allocator;
  c10::SetCPUAllocator(&allocator, /*priority=*/100);
}

MeteredScope::MeteredScope(Reservation reservation) : meter_(std::make_shared<Meter>()) {
  meter_->reservation = std::move(reservation);
  const std::scoped_lock lock(meter_mutex);
  current_meter = meter_;
}

MeteredScope::~MeteredScope() {
  const std::scoped_lock lock(meter_mutex);
  current_meter = nullptr;
  meter_->open = false;
  meter_->FreeKeptDownTo(0);
  meter_->reservation.Shrink(meter_->reservation.bytes() - meter_->live);
}

void MeteredScope::RethrowRefusal() const {
  const std::scoped_lock lock(meter_mutex);
  if (meter_->refusal) throw Error(*meter_->refusal);
}

int64_t MeteredScope::extended_bytes() const {
  const std::scoped_lock lock(meter_mutex);
  return meter_->extended;
}

}  // namespace ballast
