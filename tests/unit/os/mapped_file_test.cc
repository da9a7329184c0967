#include "core/os/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include <algorithm>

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
  MappedFile file(std::make_shared<File>(folder.Write("weights", std::string(32 * kPageBytes, 'x'))),
                  PageCache::kKeep);
  const int64_t before = MappedResidentBytes();
  for (int64_t page = 0; page < 32; page += 2) file.Load(page);
  // The kernel's counters lag a little.
  EXPECT_NEAR(MappedResidentBytes() - before, 16 * kPageBytes, kPageBytes);
  for (int64_t page = 0; page < 32; page += 2) file.Evict(page);
  EXPECT_NEAR(MappedResidentBytes() - before, 0, kPageBytes);
}

// Loads and evicts each page, and returns how many came from the disk and how many faults all that took.
std::pair<int64_t, int64_t> StreamOnce(MappedFile& file) {
  const auto faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
  };
  const int64_t before = faults();
  int64_t from_disk = 0;
  for (int64_t page = 0; page < file.page_count(); ++page) {
    from_disk += file.Load(page) ? 1 : 0;
    EXPECT_EQ(file.data()[page * kPageBytes], std::byte{'x'});
    file.Evict(page);
  }
  return {from_disk, faults() - before};
}

TEST(MappedFile, AFileThatWasWrittenInSmallPiecesComesToStreamInLargePages) {
  constexpr int64_t kPages = 4;
  const Scratch folder;
  const std::string piece(4 * kKiB, 'x');
  for (const char* name : {"written", "read"}) {
    std::ofstream out(folder.path() / name);
    for (int64_t at = 0; at < kPages * kPageBytes; at += std::ssize(piece)) out << piece << std::flush;
  }
  MappedFile read(std::make_shared<File>(folder.path() / "read"), PageCache::kDrop);
  const auto [from_disk, faults] = StreamOnce(read);
  if (from_disk == 0 || faults > 4 * kPages) GTEST_SKIP() << "this file system has no disk or no large pages";

  MappedFile written(std::make_shared<File>(folder.path() / "written"), PageCache::kKeep);
  EXPECT_THAT(StreamOnce(written), testing::Pair(0, testing::Gt(16 * kPages)));
  // How soon depends on the disk's speed.
  int64_t passes = 0;
  while (passes < 100'000 && StreamOnce(written).second > 16 * kPages) ++passes;
  EXPECT_THAT(StreamOnce(written), testing::Pair(0, testing::Le(16 * kPages)));
}

TEST(MappedFile, ACutFileReadsAsZerosAndFailsItsCheck) {
  const Scratch folder;
  const Path path = folder.Write("weights", std::string(3 * kPageBytes, 'x'));
  MappedFile file(std::make_shared<File>(path), PageCache::kKeep);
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

constexpr int64_t kPagesRead = 16;

// Reads a few bytes of each page in passing, and counts the pages of which the kernel then caches any part.
int64_t CachedAfterPassingReads(const std::shared_ptr<const File>& file) {
  const MappedFile mapping(file, PageCache::kKeep);
  int64_t cached = 0;
  for (int64_t page = 0; page < kPagesRead; ++page) {
    const int64_t offset = page * kPageBytes + kPageBytes / 2;
    {
      const PassingRead passing(*file, offset, 3);
      EXPECT_EQ(file->Read(offset, 3), "xxx");
    }
    std::vector<unsigned char> parts(kPageBytes / getpagesize());
    EXPECT_EQ(mincore(const_cast<std::byte*>(mapping.data()) + page * kPageBytes, kPageBytes, parts.data()),
              0);
    cached += std::ranges::any_of(parts, [](unsigned char part) { return (part & 1) != 0; }) ? 1 : 0;
  }
  return cached;
}

TEST(PassingRead, LeavesTheKernelsCacheAsItWas) {
  const Scratch folder;
  const auto file =
      std::make_shared<File>(folder.Write("weights", std::string((kPagesRead + 1) * kPageBytes, 'x')));
  ASSERT_EQ(fdatasync(file->fd()), 0);
  EXPECT_EQ(CachedAfterPassingReads(file), kPagesRead);

  ASSERT_EQ(posix_fadvise(file->fd(), 0, 0, POSIX_FADV_DONTNEED), 0);
  char last = 0;
  const iovec into{&last, 1};
  if (preadv2(file->fd(), &into, 1, file->size() - 1, RWF_NOWAIT) >= 0 || errno != EAGAIN) {
    GTEST_SKIP() << "this file system does not tell what it caches";
  }
  // Asking starts the read, so now and then the bytes arrive before the answer and count as cached.
  EXPECT_LT(CachedAfterPassingReads(file), kPagesRead / 2);
}

}  // namespace
}  // namespace ballast
