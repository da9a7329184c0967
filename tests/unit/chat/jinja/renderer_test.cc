#include "core/chat/jinja/renderer.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace ballast {
namespace {

TEST(Templates, OfRandomPiecesRenderOrAreRefused) {
  constexpr auto kPieces =
      std::to_array<std::string_view>({"x",        "'é'",        "1",        "-9223372036854775807",
                                       "2.5",      "none",       "[1, 'a']", "{'a': []}",
                                       "range(3)", "(",          ")",        "[",
                                       "]",        ":",          ",",        ".",
                                       "+",        "*",          "//",       "%",
                                       "**",       "~",          "<",        " in ",
                                       " if ",     " not ",      "|sort",    "|tojson(2)",
                                       "|indent",  "|join",      "|last",    "|int",
                                       "|title",   ".split('')", ".strip()", " is odd",
                                       "}}{{",     "\\"});
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int rendered = 0;
  int refused = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string source = "{{ ";
    source += kPieces[random() % 9];
    for (size_t count = random() % 5; count > 0; --count) source += kPieces[random() % kPieces.size()];
    jinja::Sandbox box(std::pmr::new_delete_resource(), 0);
    std::pmr::string out(&box);
    try {
      jinja::Render(jinja::Parse(source + " }}"), jinja::Value::Items(&box), box, out);
      ++rendered;
    } catch (const Error& error) {
      ASSERT_TRUE(std::string_view(error.what()).starts_with("line 1: ")) << source;
      ++refused;
    }
  }
  EXPECT_GT(rendered, 2000);
  EXPECT_GT(refused, 2000);
}

}  // namespace
}  // namespace ballast
