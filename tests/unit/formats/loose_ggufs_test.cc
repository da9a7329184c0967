#include "core/formats/loose_ggufs.h"

#include "tests/support/fixtures.h"

namespace ballast {
namespace {

TEST(LooseGgufs, AChangeToARootThatHasLongBeenTheSameIsSeenAtOnce) {
  const Scratch root;
  const Path old = root.Write("old.gguf", "");
  std::filesystem::last_write_time(root.path(),
                                   std::filesystem::file_time_type::clock::now() - std::chrono::hours(1));
  EXPECT_EQ(FindLooseGguf(root.path(), "old"), old);
  EXPECT_EQ(FindLooseGguf(root.path(), "new"), std::nullopt);
  std::filesystem::rename(old, root.path() / "new.GGUF");
  EXPECT_EQ(FindLooseGguf(root.path(), "old"), std::nullopt);
  EXPECT_EQ(FindLooseGguf(root.path(), "new"), root.path() / "new.GGUF");
}

}  // namespace
}  // namespace ballast
