#include "core/memory/metered_resource.h"

#include "core/base/arithmetic.h"
#include "core/base/units.h"

namespace ballast {
namespace {

constexpr int64_t kStep = 32 * kKiB;  // So that small allocations seldom reach the manager.
constexpr int64_t kHeapOverhead = 32;

}  // namespace

void MeteredResource::Add(int64_t bytes) {
  const int64_t lacking = used_ + bytes - reservation_.bytes();
  if (lacking > 0) reservation_.Grow(RoundUp(lacking, kStep));
  used_ += bytes;
}

void* MeteredResource::do_allocate(size_t bytes, size_t alignment) {
  Add(static_cast<int64_t>(bytes) + kHeapOverhead);
  return std::pmr::new_delete_resource()->allocate(bytes, alignment);
}

void MeteredResource::do_deallocate(void* data, size_t bytes, size_t alignment) {
  std::pmr::new_delete_resource()->deallocate(data, bytes, alignment);
  used_ -= static_cast<int64_t>(bytes) + kHeapOverhead;
  const int64_t spare = reservation_.bytes() - used_;
  if (spare > 2 * kStep) reservation_.Shrink(spare - kStep);
}

}  // namespace ballast
