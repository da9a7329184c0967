#include "server/api/triton/triton_timeout.h"

#include <utility>

namespace ballast {
namespace {

class TimedCaller final : public Caller {
 public:
  TimedCaller(std::shared_ptr<Caller> caller, Clock::time_point deadline)
      : caller_(std::move(caller)), deadline_(deadline) {}

  std::string_view owner() const override { return caller_->owner(); }
  bool Cancelled() const override { return caller_->Cancelled() || Clock::now() >= deadline_; }
  bool Backlogged() const override { return caller_->Backlogged(); }
  void Started() override { caller_->Started(); }
  RequestTrace& trace() const override { return caller_->trace(); }
  void HoldReply(const std::shared_ptr<const Reservation>& charge) override { caller_->HoldReply(charge); }

  void Finish(std::optional<Error> error) override {
    if (error && error->code() == ErrorCode::kCancelled && !caller_->Cancelled())
      error = Error(ErrorCode::kDeadlineExceeded, "the request's timeout expired");
    caller_->Finish(std::move(error));
  }

 private:
  const std::shared_ptr<Caller> caller_;
  const Clock::time_point deadline_;
};

}  // namespace

std::shared_ptr<Caller> WithDeadline(std::shared_ptr<Caller> caller,
                                     std::optional<Clock::time_point> deadline) {
  if (!deadline) return caller;
  return std::make_shared<TimedCaller>(std::move(caller), *deadline);
}

}  // namespace ballast
