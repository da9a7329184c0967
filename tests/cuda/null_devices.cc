#include "tests/cuda/null_devices.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <fstream>

namespace ballast::null_cuda {

thread_local int Devices::current = 0;
thread_local int Devices::last_error = 0;

Devices::Devices()
    : folder_(secure_getenv("NULL_CUDA")),
      log_(open((folder_ / "log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) {}

Devices& Devices::Get() {
  static auto* const devices = new Devices;
  return *devices;
}

int64_t Devices::Setting(const char* name, int64_t otherwise) const {
  int64_t value = 0;
  return std::ifstream(folder_ / name) >> value ? value : otherwise;
}

void Devices::Log(std::string_view event, std::string_view detail) const {
  const std::string line = std::format("{} {} {}\n", event, current, detail);
  if (write(log_, line.data(), line.size()) < 0) std::abort();
}

int Devices::Enter(std::string_view function) {
  if (contexts_.insert(current).second) {
    Log("context", function);
    NoteUse(current);
    std::error_code absent;
    std::filesystem::rename(folder_ / "others-later", folder_ / "others", absent);
  }
  std::string failing;
  int error = 0;
  bool lasts = false;
  if (access((folder_ / "fault").c_str(), F_OK) != 0 ||
      !(std::ifstream(folder_ / "fault") >> failing >> error >> lasts) || failing != function)
    return lasting_error_;
  std::filesystem::remove(folder_ / "fault");
  if (lasts) lasting_error_ = error;
  return error;
}

int64_t Devices::OwnUse(int device) const {
  int64_t bytes = HasContext(device) ? kContextBytes : 0;
  for (const auto& [address, allocation] : allocations_)
    bytes += allocation.device == device ? allocation.bytes : 0;
  return bytes;
}

void Devices::NoteUse(int device) const {
  const std::filesystem::path draft = folder_ / std::format("draft-{}", getpid());
  std::ofstream(draft) << OwnUse(device);
  std::filesystem::rename(draft, folder_ / std::format("use-{}-{}", device, getpid()));
}

int64_t Devices::AllUse(int device) const {
  int64_t bytes = Setting("others", 0);
  const std::string prefix = std::format("use-{}-", device);
  for (const auto& file : std::filesystem::directory_iterator(folder_)) {
    const std::string name = file.path().filename();
    if (name.starts_with(prefix) && kill(std::stoi(name.substr(prefix.size())), 0) == 0)
      bytes += Setting(name.c_str(), 0);
  }
  return bytes;
}

void* Devices::Allocate(int64_t bytes) {
  if (AllUse(current) + bytes > capacity()) return nullptr;
  const uintptr_t address = next_address_;
  constexpr int64_t kPage = 2 << 20;
  next_address_ += (bytes / kPage + 2) * kPage;
  allocations_[address] = {current, bytes};
  NoteUse(current);
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void Devices::Free(void* address) {
  if (const auto freed = allocations_.extract(reinterpret_cast<uintptr_t>(address)))
    NoteUse(freed.mapped().device);
}

const Allocation* Devices::Find(const void* address, int64_t bytes) const {
  const auto at = reinterpret_cast<uintptr_t>(address);
  auto found = allocations_.upper_bound(at);
  if (found == allocations_.begin()) return nullptr;
  --found;
  return at + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

// The default stream has two handles, 0 and 1, which stand for that of the current device.
Stream& Devices::StreamOf(const void* handle) {
  const bool is_default = reinterpret_cast<uintptr_t>(handle) <= 1;
  return streams_[{is_default ? current : -1, is_default ? nullptr : handle}];
}

void Devices::Await(Stream& stream, int64_t queued) const {
  if (queued <= stream.done) return;
  stream.done = queued;
  Log("wait");
}

void Devices::AwaitAll() {
  for (auto& [handle, stream] : streams_) Await(stream, stream.queued);
}

void Devices::RunKernel(std::string_view event, const std::string& name, const void* stream) {
  ++StreamOf(stream).queued;
  Log(event, name);
}

}  // namespace ballast::null_cuda
