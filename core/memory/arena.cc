#include "core/memory/arena.h"

#include <new>
#include <utility>

namespace ballast {
namespace {

thread_local Arena* current_arena = nullptr;

}  // namespace

Arena::Use::Use(Arena& arena) : outer_(std::exchange(current_arena, &arena)) {}

Arena::Use::~Use() { current_arena = outer_; }

std::shared_ptr<std::byte> Arena::AllocateOnThisThread(int64_t bytes) {
  if (current_arena != nullptr) return current_arena->Allocate(bytes);
  return {static_cast<std::byte*>(operator new(bytes, std::align_val_t{kAlignment})),
          [](std::byte* data) { operator delete(data, std::align_val_t{kAlignment}); }};
}

}  // namespace ballast
