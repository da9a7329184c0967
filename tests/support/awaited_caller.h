#pragma once

#include <atomic>
#include <future>
#include <string>

#include "core/scheduler/caller.h"

namespace ballast {

// A caller whose end a test waits for.
struct AwaitedCaller final : Caller {
  std::string_view owner() const override { return key; }
  bool Cancelled() const override { return cancelled; }
  bool Backlogged() const override { return backlogged; }
  void Finish(std::optional<Error> error) override {
    promise.set_value(error ? std::optional(error->code()) : std::nullopt);
  }

  std::string key;
  std::atomic<bool> cancelled = false;
  std::atomic<bool> backlogged = false;
  std::promise<std::optional<ErrorCode>> promise;
  std::shared_future<std::optional<ErrorCode>> outcome = promise.get_future();
};

}  // namespace ballast
