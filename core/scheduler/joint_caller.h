#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "core/scheduler/caller.h"

namespace ballast {

// The caller of several requests that are made for one. The first to fail ends the others. It holds no
// reply's charge, since those still in the queue could wait for that for ever: whoever keeps a result charges
// for it.
class JointCaller final : public Caller {
 public:
  // `done` is called after the last, if none has failed, and before the `whole` finishes.
  JointCaller(std::shared_ptr<Caller> whole, int64_t requests, std::function<void()> done)
      : whole_(std::move(whole)), done_(std::move(done)), left_(requests) {}

  std::string_view owner() const override { return whole_->owner(); }
  bool Cancelled() const override { return failed_ || whole_->Cancelled(); }
  bool Backlogged() const override { return whole_->Backlogged(); }
  void Started() override { whole_->Started(); }
  RequestTrace& trace() const override { return whole_->trace(); }

  void Finish(std::optional<Error> error) override;

 private:
  const std::shared_ptr<Caller> whole_;
  const std::function<void()> done_;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;  // A stopping scheduler finishes requests on the threads that submit them.
  int64_t left_;
  std::optional<Error> failure_;
};

}  // namespace ballast
