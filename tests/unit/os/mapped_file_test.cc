#include "core/os/mapped_file.h"

#include "core/os/draft_file.h"
#include "core/os/process.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

int64_t MappedResidentBytes() {
  const std::string status = ReadSystemFile("/proc/self/status").value_or("");
  return (FindField(status, "RssFile:").value_or(0) + FindField(status, "RssShmem:").value_or(0)) * kKiB;
}

TEST(MappedFile, TheKernelCountsTheLoadedPagesAndNoOthers) {
  const Scratch folder;
  const MappedFile file(std::make_shared<File>(folder.Write("weights", std::string(32 * kPageBytes, 'x'))),
                        PageCache::kKeep);
  const int64_t before = MappedResidentBytes();
  for (int64_t page = 0; page < 32; page += 2) file.Load(page);
  // The kernel's counters lag a little.
  EXPECT_NEAR(MappedResidentBytes() - before, 16 * kPageBytes, kPageBytes);
  for (int64_t page = 0; page < 32; page += 2) file.Evict(page);
  EXPECT_NEAR(MappedResidentBytes() - before, 0, kPageBytes);
}

TEST(MappedFile, ACutFileReadsAsZerosAndFailsItsCheck) {
  const Scratch folder;
  const Path path = folder.Write("weights", std::string(3 * kPageBytes, 'x'));
  const MappedFile file(std::make_shared<File>(path), PageCache::kKeep);
  std::filesystem::resize_file(path, 100);
  file.Load(2);
  EXPECT_EQ(file.data()[2 * kPageBytes], std::byte{0});
  EXPECT_THAT([&] { file.Verify(); }, FailsWith(ErrorCode::kFailedPrecondition, "changed"));
}

TEST(MappedFile, ReplacingItByRenameLeavesTheMappingWhole) {
  const Scratch folder;
  const Path path = folder.Write("weights", "old");
  const MappedFile file(std::make_shared<File>(path), PageCache::kKeep);
  WriteFileAtomically(path, "new");
  EXPECT_EQ(file.data()[0], std::byte{'o'});
  EXPECT_TRUE(file.Intact());
}

}  // namespace
}  // namespace ballast
