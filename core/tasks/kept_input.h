#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "core/scheduler/job.h"
#include "core/tasks/job_services.h"

namespace ballast {

// A request's input, from its preparation until its admission. An Input has a MeteredResource `heap`, which
// holds all of it that is large. Declare it below the request.
template <typename Input>
class KeptInput final : private WaitingInputs::Place {
 public:
  struct Recipe {
    int64_t bytes = 0;  // Of the text that it reads.
    // It runs on another thread, and so may use only the request, the model and the MemoryManager.
    std::function<std::unique_ptr<Input>()> prepare;
  };

  KeptInput(const JobServices& services, const Caller& caller)
      : Place(services.waiting), preparers_(services.preparers), caller_(caller) {}

  // One try, as Job::Start(). `acquire` gives the model, or null while that opens. `plan` gives the Recipe
  // for that model, and is called only at the first try, if the input's memory has been wanted since the
  // last, or if its basis has changed. `admit` is given the model and the input's pointer, and returns
  // whether the request has started. If not, or if it throws, the input is kept.
  template <typename Acquire, typename Plan, typename Admit>
  Job::Admission Try(const Acquire& acquire, const Plan& plan, const Admit& admit) {
    if (task_ && !task_->Ready()) return Job::Admission::kPreparing;
    const Lease model = task_ ? std::exchange(task_, nullptr)->End() : acquire();
    if (!model) return Job::Admission::kAwaitsLoad;
    Withdraw();
    const InputBasis basis = BasisOf(*model);
    if (basis != basis_) Drop();
    basis_ = basis;
    if (!input_) {
      Begin(model, plan(std::as_const(*model)));
      return Job::Admission::kPreparing;
    }

    input_->heap.Settle(Lifetime::kRequest);
    try {
      if (admit(model, input_)) {
        Drop();
        return Job::Admission::kStarted;
      }
    } catch (...) {
      Keep();
      throw;
    }
    Keep();
    return Job::Admission::kNeedsRoom;
  }

 private:
  void Begin(const Lease& model, Recipe recipe) {
    task_ = std::make_unique<Preparers::Task>(
        preparers_, model, caller_, recipe.bytes,
        [this, prepare = std::move(recipe.prepare)] { input_ = prepare(); });
  }

  void Keep() {
    if (!input_) return;
    input_->heap.Settle(Lifetime::kReclaimable);
    Deposit(input_->heap.bytes());
  }

  void Drop() override { input_ = nullptr; }

  Preparers& preparers_;
  const Caller& caller_;
  std::unique_ptr<Input> input_;  // While there is a task, it is the task's.
  InputBasis basis_;
  std::unique_ptr<Preparers::Task> task_;
};

}  // namespace ballast
