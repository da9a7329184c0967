#include "core/text/text_stream.h"

#include "tests/support/fixtures.h"

namespace ballast {
namespace {

TEST(TextStream, HoldsBackACharacterUntilItIsWhole) {
  TextStream stream({});
  EXPECT_EQ(stream.Add("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.Add("\x9A"), "");
  EXPECT_EQ(stream.Add("\xA2\xFF\xE2"), "🚢\uFFFD");
  EXPECT_EQ(stream.Finish(), "\uFFFD");
}

TEST(TextStream, HoldsBackWhatMayBecomeAStopString) {
  TextStream stream({"aab", "xyz"});
  EXPECT_EQ(stream.Add("1x"), "1");
  EXPECT_EQ(stream.Add("ya"), "xy");
  EXPECT_EQ(stream.Add("aa"), "a");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.Add("b and more"), "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.Finish(), "");
}

}  // namespace
}  // namespace ballast
