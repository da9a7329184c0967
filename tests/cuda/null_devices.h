#pragma once

// NVIDIA's driver, runtime, cuBLAS and NVML, for a machine with no GPU. They hand out addresses, compute
// nothing, and log what they are asked. So LibTorch's real allocator, checks and choice of kernels all run,
// but no numbers, races or times are seen. Device memory is not mapped, so the host faults if it touches any,
// and reads of it give zeros.
//
// The folder NULL_CUDA has the `log`, and the files that steer it. Each has a number, but for the last two.
//
//   count, major, capacity   the GPUs, and their compute capability and size
//   others                   what other programs use on each
//   others-later             it replaces that file as soon as there is a context
//   process-id               the id under which NVML lists this process; with 0, it lists none
//   false-verdict            which read of one byte gives 0, counted from 1; the others give 1
//   fault                    FUNCTION ERROR LASTS: its next call fails, and if LASTS is 1 so does every later
//   one

#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

namespace ballast::null_cuda {

inline constexpr int64_t kContextBytes = int64_t{200} << 20;

// How much a stream has been given, and how much of that is known to be done.
struct Stream {
  int64_t queued = 0;
  int64_t done = 0;
};

struct Allocation {
  int device;
  int64_t bytes;
};

class Devices {
 public:
  // It is never destroyed, since libraries call it as they unload.
  static Devices& Get();

  int64_t Setting(const char* name, int64_t otherwise) const;
  void Log(std::string_view event, std::string_view detail = "") const;

  // Begins a call that needs a context on the thread's device. Returns the error that it must fail with, or
  // 0.
  int Enter(std::string_view function);
  bool HasContext(int device) const { return contexts_.contains(device); }

  // Null if the device is full.
  void* Allocate(int64_t bytes);
  void Free(void* address);
  // Null unless all those bytes are in one allocation.
  const Allocation* Find(const void* address, int64_t bytes) const;
  int64_t capacity() const { return Setting("capacity", int64_t{6} << 30); }
  int64_t OwnUse(int device) const;
  // With others, and with every process that shares the folder.
  int64_t AllUse(int device) const;

  Stream& StreamOf(const void* handle);
  // The host waits until the stream has done so much. It is logged only if it had not.
  void Await(Stream& stream, int64_t queued) const;
  void AwaitAll();
  void RunKernel(std::string_view event, const std::string& name, const void* stream);

  static thread_local int current;
  static thread_local int last_error;
  std::recursive_mutex mutex;  // Each call holds it.
  std::unordered_map<const void*, const char*> kernel_names;
  std::map<const char*, int64_t> page_locked;
  int64_t verdicts = 0;

 private:
  Devices();
  void NoteUse(int device) const;

  const std::filesystem::path folder_;
  const int log_;
  std::set<int> contexts_;
  std::map<uintptr_t, Allocation> allocations_;
  std::map<std::pair<int, const void*>, Stream> streams_;
  uintptr_t next_address_ = uintptr_t{1} << 45;
  int lasting_error_ = 0;
};

// Runs work(devices), which returns an error or nothing, as a call that needs a context.
template <typename Work>
int Call(std::string_view function, const Work& work) {
  Devices& devices = Devices::Get();
  const std::scoped_lock lock(devices.mutex);
  int error = devices.Enter(function);
  if (error != 0) return error;
  if constexpr (std::is_void_v<decltype(work(devices))>) {
    work(devices);
  } else {
    error = work(devices);
  }
  return error;
}

}  // namespace ballast::null_cuda
