#include "core/os/process.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>

#include "core/base/format.h"
#include "core/base/units.h"
#include "core/os/file.h"

namespace ballast {

namespace {

const std::time_t kStartTime = std::time(nullptr);

}  // namespace

int64_t ResidentBytes() {
  // Far cheaper than /proc/self/status, and this is read after every step.
  const std::string pages = ReadSystemFile("/proc/self/statm").value_or("");
  return FindField(std::string_view(pages).substr(pages.find(' ') + 1), "").value_or(0) *
         sysconf(_SC_PAGESIZE);
}

int64_t PeakResidentBytes() {
  return FindField(ReadSystemFile("/proc/self/status").value_or(""), "VmHWM:").value_or(0) * kKiB;
}

int64_t AnonymousBytes() {
  return FindField(ReadSystemFile("/proc/self/status").value_or(""), "RssAnon:").value_or(0) * kKiB;
}

ProcessUsage ReadProcessUsage() {
  const std::string status = ReadSystemFile("/proc/self/status").value_or("");
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  std::error_code ignored;
  return {.virtual_bytes = FindField(status, "VmSize:").value_or(0) * kKiB,
          .threads = FindField(status, "Threads:").value_or(0),
          // Less the one that lists them.
          .descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd", ignored), {}) - 1,
          .descriptor_limit = static_cast<int64_t>(limit.rlim_cur),
          .cpu_seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC,
          .start_seconds = kStartTime};
}

void ConfigureHeap() {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  mallopt(M_ARENA_MAX, 1);  // Each arena would keep free memory of its own.
  mallopt(M_MMAP_THRESHOLD, 64 * kKiB);
  mallopt(M_TRIM_THRESHOLD, 512 * kKiB);
  // NOLINTEND(concurrency-mt-unsafe)
}

void TrimHeap() { malloc_trim(0); }

void EvictLibraryCode() {
  const auto evict = [](dl_phdr_info* library, size_t /*size*/, void* /*data*/) {
    const auto page = static_cast<uintptr_t>(getpagesize());
    const bool own = library->dlpi_name[0] == '\0';
    if (!own && library->dlpi_name[0] != '/') return 0;  // The kernel's.
    // A debugger's breakpoints would go with the program's own code.
    const uint32_t kept = own ? PF_W | PF_X : PF_W;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & kept) != 0) continue;
      // Its edges may share a page with data that has been written.
      const uintptr_t begin = (library->dlpi_addr + segment.p_vaddr + page - 1) / page * page;
      const uintptr_t end = (library->dlpi_addr + segment.p_vaddr + segment.p_filesz) / page * page;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
    }
    return 0;
  };
  dl_iterate_phdr(evict, nullptr);
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::optional<std::string> Environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): set only at start.
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<int64_t> FindField(std::string_view text, std::string_view key) {
  while (!text.starts_with(key)) {
    const size_t end = text.find('\n');
    if (end == std::string_view::npos) return std::nullopt;
    text.remove_prefix(end + 1);
  }
  text = Trimmed(text.substr(key.size()));
  return ParseInteger(text.substr(0, text.find_first_of(" \n")));
}

}  // namespace ballast
