#pragma once

#include <cstdint>
#include <exception>
#include <functional>

namespace ballast {

// The heap's meter for a C++ library that stays on its caller's thread. It counts what calls into the library
// allocate by operator new and have not freed, and it can stop a call at any such allocation. It needs no
// team, so any thread may use one. A sanitized build counts nothing and stops nothing. Not thread-safe.
class HeapTally {
 public:
  // Both run on the library's stack, so it must hold no lock that they take. Either may throw.
  struct Guards {
    // Charges at least that many bytes in all, before they are touched. Returns how many.
    std::function<int64_t(int64_t bytes)> cover;
    // Called every few hundred allocations, with how much stack the call is using.
    std::function<void(int64_t stack_bytes)> check;
  };

  // Once a guard has thrown, each allocation fails, and this throws the same whatever the library made of
  // that. So no destructor that `call` runs may allocate. Calls do not nest.
  void Run(const Guards& guards, const std::function<void()>& call);

  int64_t bytes() const { return bytes_; }

  // For the hooks: the tally whose call this thread is in, if any. Admit() is false if the allocation must
  // fail.
  static HeapTally* running() { return running_; }
  bool Admit(int64_t bytes);
  void Release(int64_t bytes) { bytes_ -= bytes; }

 private:
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local HeapTally* running_ = nullptr;

  int64_t bytes_ = 0;
  int64_t covered_ = 0;

  // Of the call.
  const Guards* guards_ = nullptr;
  const char* stack_top_ = nullptr;
  int64_t allocations_ = 0;
  std::exception_ptr refusal_;
};

}  // namespace ballast
