#include "core/tasks/control_jobs.h"

#include <algorithm>
#include <utility>

namespace ballast {
namespace {

class ControlJob final : public Job {
 public:
  // `begin` is false while it waits for a model to open.
  ControlJob(std::function<bool()> begin, std::function<bool()> done)
      : begin_(std::move(begin)), done_(std::move(done)) {}

  Admission Start(bool /*its_turn*/) override {
    return begin_() ? Admission::kStarted : Admission::kAwaitsLoad;
  }
  Progress Advance() override { return !done_ || done_() ? Progress::kDone : Progress::kAwaitsOthers; }
  // It has taken effect, and its clean-up is not to be skipped.
  bool cancellable() const override { return false; }

 private:
  std::function<bool()> begin_;
  std::function<bool()> done_;
};

class DeleteJob final : public Job {
 public:
  DeleteJob(Conversations& conversations, ConversationName name)
      : conversations_(conversations), name_(std::move(name)) {}

  Admission Start(bool /*its_turn*/) override {
    if (!turn_) turn_.emplace(conversations_, name_);
    if (!turn_->first()) return Admission::kAwaitsOthers;
    turn_->RequireExisting();
    turn_->Delete();
    return Admission::kStarted;
  }

  Progress Advance() override { return turn_->Saved() ? Progress::kDone : Progress::kAwaitsOthers; }
  bool cancellable() const override { return false; }

 private:
  Conversations& conversations_;
  ConversationName name_;
  std::optional<Conversations::Turn> turn_;
};

}  // namespace

std::unique_ptr<Job> MakeActionJob(std::function<void()> action, std::function<bool()> done) {
  return std::make_unique<ControlJob>(
      [action = std::move(action)] {
        action();
        return true;
      },
      std::move(done));
}

std::unique_ptr<Job> MakeOpenJob(std::function<Lease(Registry::Pending&)> open,
                                 std::function<void(Model&)> use) {
  return std::make_unique<ControlJob>(
      [open = std::move(open), use = std::move(use), pending = Registry::Pending()]() mutable {
        const Lease model = open(pending);
        if (model) use(*model);
        return model != nullptr;
      },
      nullptr);
}

std::unique_ptr<Job> MakeCloseJob(std::function<std::optional<Registry::Closing>()> close,
                                  std::function<void()> closed) {
  const auto closing = std::make_shared<std::optional<Registry::Closing>>();
  return std::make_unique<ControlJob>(
      [closing, close = std::move(close)] { return (*closing = close()).has_value(); },
      [closing, closed = std::move(closed)] {
        const bool gone = std::ranges::all_of(**closing, [](const auto& model) { return model.expired(); });
        if (gone) closed();
        return gone;
      });
}

std::unique_ptr<Job> MakeDeleteJob(Conversations& conversations, ConversationName name) {
  return std::make_unique<DeleteJob>(conversations, std::move(name));
}

}  // namespace ballast
