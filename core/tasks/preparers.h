#pragma once

#include <cstdint>
#include <functional>
#include <list>

#include "core/base/errand.h"
#include "core/base/worker.h"
#include "core/catalog/registry.h"
#include "core/scheduler/caller.h"

namespace ballast {

// The threads that render templates and tokenize. Short, middling and long inputs have one each, so none
// waits for an input of a larger class. Only the scheduler's thread uses it.
class Preparers {
 public:
  // One input that is being prepared. It keeps its model open.
  class Task {
   public:
    // `work` has `bytes` of text to read, and is skipped if the caller has gone by its turn.
    Task(Preparers& all, Lease model, const Caller& caller, int64_t bytes, std::function<void()> work);
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task() { all_.tasks_.erase(place_); }

    // Whether it has ended, as of Collect(), or its caller has gone and it is not running.
    bool Ready();
    // For then: returns its model. Throws what the work threw, or kCancelled.
    Lease End();

   private:
    friend class Preparers;

    Preparers& all_;
    const Lease model_;
    const Caller& caller_;
    const bool short_;
    const int64_t round_;
    bool collected_ = false;
    std::list<Task*>::iterator place_;
    Errand errand_;
  };

  // `wake` is called on another thread, after each task.
  explicit Preparers(const std::function<void()>& wake);

  // Notes which tasks have ended. Call it between rounds of requests. A model's short inputs that came in one
  // round are ready together, so that they share a step.
  void Collect();
  // Whether any input is being prepared, which holds memory that will be free again.
  bool busy() const { return !tasks_.empty(); }
  // `wake` is not called afterwards.
  void Stop();

 private:
  Worker& WorkerFor(int64_t bytes);

  std::list<Task*> tasks_;  // The oldest first.
  int64_t round_ = 0;
  Worker for_short_;
  Worker for_middling_;
  Worker for_long_;
};

}  // namespace ballast
