#include "core/torch/library_buffers.h"

#include <dlfcn.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "core/base/units.h"
#include "core/memory/heap/heap_meter.h"

namespace ballast {
namespace {

constexpr size_t kLeastKept = 64 * kKiB;  // Below it, malloc does not map.

std::mutex mutex;  // Guards what follows.
int keepers = 0;
std::array<void*, 256> kept_buffers;
size_t kept_count = 0;

void* Allocate(size_t bytes) {
  if (bytes >= kLeastKept && !HeapWasRefused()) {
    const std::scoped_lock lock(mutex);
    if (kept_count > 0) {
      // One that is too small makes way for the new one.
      auto* const last = &kept_buffers[--kept_count];
      std::iter_swap(last, std::find_if(kept_buffers.data(), last,
                                        [&](void* block) { return malloc_usable_size(block) >= bytes; }));
      if (malloc_usable_size(*last) >= bytes) return *last;
      std::free(*last);
    }
  }
  // Refused a buffer, its transforms return an error, and its products and decompositions work without.
  return AllocateOrRefuse(bytes);
}

void FreeLibraryBuffer(void* block) {
  if (malloc_usable_size(block) >= kLeastKept) {
    const std::scoped_lock lock(mutex);
    if (keepers > 0 && kept_count < kept_buffers.size())
      kept_buffers[kept_count++] = std::exchange(block, nullptr);
  }
  std::free(block);
}

}  // namespace

// Every block is malloc's, so MKL's hooks for calloc and realloc stay as they are.
void HookLibraryBuffers() {
  auto* const allocate = static_cast<decltype(&Allocate)*>(dlsym(RTLD_DEFAULT, "i_malloc"));
  auto* const release = static_cast<decltype(&FreeLibraryBuffer)*>(dlsym(RTLD_DEFAULT, "i_free"));
  if (allocate == nullptr || release == nullptr) return;
  *allocate = Allocate;
  *release = FreeLibraryBuffer;
}

void FreeLibraryCaches() {
  // Not every LibTorch is built with MKL.
  static const auto free_buffers = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "MKL_Free_Buffers"));
  if (free_buffers != nullptr) free_buffers();
}

KeptLibraryBuffers::KeptLibraryBuffers() {
  const std::scoped_lock lock(mutex);
  ++keepers;
}

KeptLibraryBuffers::~KeptLibraryBuffers() {
  const std::scoped_lock lock(mutex);
  if (--keepers > 0) return;
  while (kept_count > 0) std::free(kept_buffers[--kept_count]);
}

}  // namespace ballast
