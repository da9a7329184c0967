#pragma once

#include <cstdint>
#include <memory_resource>

#include "core/memory/reservation.h"

namespace ballast {

// Heap memory for std::pmr containers whose size depends on input: it grows its reservation before each
// allocation, and so throws kNoRoom rather than pass the budget. Not thread-safe.
class MeteredResource final : public std::pmr::memory_resource {
 public:
  explicit MeteredResource(Reservation reservation) : reservation_(std::move(reservation)) {}

  // Counts memory that is allocated some other way and lives as long as this does.
  void Add(int64_t bytes);

  int64_t bytes() const { return reservation_.bytes(); }
  // Gives back what it has reserved ahead of need, and holds the rest for that lifetime. It cannot fail.
  void Settle(Lifetime lifetime) { reservation_ = reservation_.Split(used_, lifetime); }

 private:
  void* do_allocate(size_t bytes, size_t alignment) override;
  void do_deallocate(void* data, size_t bytes, size_t alignment) override;
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  Reservation reservation_;
  int64_t used_ = 0;
};

}  // namespace ballast
