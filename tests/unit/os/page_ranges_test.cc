#include "core/os/page_ranges.h"

#include <gtest/gtest.h>

#include "core/os/anonymous_buffer.h"

namespace ballast {
namespace {

TEST(PageRanges, JoinWhatIsGivenBackAndServeFromTheSmallestThatFits) {
  const int64_t page = AnonymousBuffer::Footprint(1);
  std::byte* const start = PageRanges::Map(10 * page);
  PageRanges ranges;
  ranges.Give(start, 4 * page);
  ranges.Give(start + 8 * page, 2 * page);
  EXPECT_EQ(ranges.Take(5 * page), nullptr);
  EXPECT_EQ(ranges.Take(page), start + 8 * page);
  ranges.Give(start + 8 * page, page);
  ranges.Give(start + 4 * page, 4 * page);
  ranges.Unmap(1);
  EXPECT_EQ(ranges.bytes(), 9 * page);
  EXPECT_EQ(ranges.Take(9 * page), start);
  ranges.Give(start, 9 * page);
}

}  // namespace
}  // namespace ballast
