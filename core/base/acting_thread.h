#pragma once

#include <thread>

namespace ballast {

// The thread that this one works for: itself, unless it is a deputy. A deputy works only while its principal
// waits for it, so it does in place whatever it would otherwise ask that thread to do.
inline std::thread::id& ActingThread() {
  thread_local std::thread::id principal = std::this_thread::get_id();
  return principal;
}

}  // namespace ballast
