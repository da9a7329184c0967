#include "core/base/units.h"

#include "tests/support/fixtures.h"

namespace ballast {
namespace {

using std::chrono_literals::operator""ms;

TEST(Sizes, ReadAsPeopleWriteThem) {
  EXPECT_EQ(ParseBytes("512MiB"), 536'870'912);
  EXPECT_EQ(ParseBytes("512mi"), 536'870'912);
  EXPECT_EQ(ParseBytes("1.5 GB"), 1'500'000'000);
  EXPECT_EQ(ParseBytes(" 2g "), 2'147'483'648);
  EXPECT_EQ(ParseBytes("4096"), 4096);
  EXPECT_EQ(ParseBytes("80%", 1000), 800);
}

TEST(Sizes, ThatMakeNoSenseAreRefused) {
  for (const char* text : {"", "MiB", "-1g", "1.2.3g", "12 parsecs", "nan", "inf", "1e30g", "80%"}) {
    EXPECT_THAT([&] { ParseBytes(text); }, FailsWith(ErrorCode::kInvalidArgument, text)) << text;
  }
}

TEST(Durations, TakeUnitsAndDefaultToSeconds) {
  EXPECT_EQ(ParseDuration("500ms"), 500ms);
  EXPECT_EQ(ParseDuration("1.5"), 1500ms);
  EXPECT_EQ(ParseDuration("5 min"), 300'000ms);
  EXPECT_EQ(ParseDuration("2h"), 7'200'000ms);
  EXPECT_THAT([] { ParseDuration("soon"); }, FailsWith(ErrorCode::kInvalidArgument, "soon"));
}

}  // namespace
}  // namespace ballast
