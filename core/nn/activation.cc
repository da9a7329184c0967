#include "core/nn/activation.h"

#include "core/memory/step_arena.h"

namespace ballast {
namespace {

struct ArenaStorage final : Activation::Storage {
  explicit ArenaStorage(int64_t bytes) : memory(Arena::AllocateOnThisThread(bytes)) {}

  const std::shared_ptr<std::byte> memory;
};

int64_t FloatBytes(int64_t count, int64_t width) { return count * width * int64_t{sizeof(float)}; }

}  // namespace

int64_t Activation::Footprint(int64_t count, int64_t width) {
  return StepArena::Footprint(FloatBytes(count, width));
}

Activation::Activation(int64_t count, int64_t width) {
  auto storage = std::make_shared<const ArenaStorage>(FloatBytes(count, width));
  rows_ = {reinterpret_cast<float*>(storage->memory.get()), count, width, width};
  storage_ = std::move(storage);
}

Activation Activation::Columns(int64_t first, int64_t columns) const {
  std::shared_ptr<const Storage> narrowed = storage_->Columns(first, columns);
  if (!narrowed) narrowed = storage_;
  if (rows_.data == nullptr) return {std::move(narrowed), {nullptr, rows_.count, columns, rows_.stride}};
  return {std::move(narrowed), rows_.Columns(first, columns)};
}

}  // namespace ballast
