#include "core/memory/step_arena.h"

#include <algorithm>
#include <utility>

#include "core/os/anonymous_buffer.h"

namespace ballast {

int64_t StepArena::Footprint(int64_t bytes) {
  return AnonymousBuffer::Footprint(std::max<int64_t>(bytes, 1));
}

StepArena::StepArena(Reservation reservation) : reservation_(std::move(reservation)) {
  const int64_t whole_pages = reservation_.bytes() - reservation_.bytes() % Footprint(1);
  if (whole_pages > 0) free_.Give(PageRanges::Map(whole_pages), whole_pages);
}

std::byte* StepArena::TakeNewPages(int64_t bytes) {
  if (const int64_t lacking = live_ + bytes - reservation_.bytes(); lacking > 0) {
    reservation_.Grow(lacking);
    extended_ += lacking;
  }
  free_.Unmap(live_ + free_.bytes() + bytes - reservation_.bytes());
  return PageRanges::Map(bytes);
}

std::shared_ptr<std::byte> StepArena::Allocate(int64_t bytes) {
  const int64_t footprint = Footprint(bytes);
  std::byte* pages = free_.Take(footprint);
  if (pages == nullptr) pages = TakeNewPages(footprint);
  live_ += footprint;
  return {pages, [this, footprint](std::byte* freed) {
            live_ -= footprint;
            free_.Give(freed, footprint);
          }};
}

}  // namespace ballast
