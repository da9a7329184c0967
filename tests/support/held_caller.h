#pragma once

#include <pthread.h>

#include <array>
#include <latch>
#include <string>

#include "tests/support/awaited_caller.h"

namespace ballast {

inline std::string ThisThreadsName() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return name.data();
}

// Holds the preparation of its input, which begins by asking whether it has gone.
struct HeldCaller final : Caller {
  bool Cancelled() const override {
    if (!ThisThreadsName().starts_with("prepare")) return inner.cancelled;
    reached.count_down();
    release.wait();
    return false;
  }
  void Finish(std::optional<Error> error) override { inner.Finish(std::move(error)); }

  AwaitedCaller inner;
  mutable std::latch reached{1};
  std::latch release{1};
};

}  // namespace ballast
