#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ballast {

// The kernel's figures for this process: VmRSS and VmHWM.
int64_t ResidentBytes();
int64_t PeakResidentBytes();
// The part of the resident size that is no file's.
int64_t AnonymousBytes();

struct ProcessUsage {
  int64_t virtual_bytes = 0;
  int64_t threads = 0;
  int64_t descriptors = 0;
  int64_t descriptor_limit = 0;
  double cpu_seconds = 0;
  int64_t start_seconds = 0;  // Since 1970.
};

ProcessUsage ReadProcessUsage();

// Sets up malloc so that freed memory leaves the process. Call it before any thread starts.
void ConfigureHeap();

// Gives the heap's free memory back to the kernel.
void TrimHeap();
// Takes the libraries' code, and their constants and the program's, out of the resident size. What is still
// in use comes back from the page cache.
void EvictLibraryCode();

// Raises the limit on open files to the most that is allowed.
void RaiseDescriptorLimit();

// Nothing if the variable is unset or empty.
std::optional<std::string> Environment(const std::string& name);

// The number after `key` at the start of a line, in text laid out like /proc/meminfo.
std::optional<int64_t> FindField(std::string_view text, std::string_view key);

}  // namespace ballast
