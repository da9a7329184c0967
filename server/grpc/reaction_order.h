#pragma once

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace ballast {

// gRPC promises that a reactor's reactions come after it was made, and that OnDone() comes after all the
// others. ThreadSanitizer cannot see that inside the library, so this tells it. It claims no order between
// other reactions, which may run at once. In any other build it does nothing.
class ReactionOrder {
 public:
  // Spans a reaction other than OnDone().
  class Reaction {
   public:
    explicit Reaction(ReactionOrder& order) : order_(order) { Acquire(&order_.made_); }
    Reaction(const Reaction&) = delete;
    Reaction& operator=(const Reaction&) = delete;
    ~Reaction() { Release(&order_.reacted_); }

   private:
    ReactionOrder& order_;
  };

  // The reactor is complete, and is about to be given to gRPC.
  void Publish() { Release(&made_); }
  // Call it first in OnDone().
  void AfterAll() {
    Acquire(&made_);
    Acquire(&reacted_);
  }

 private:
#ifdef __SANITIZE_THREAD__
  static void Acquire(void* event) { __tsan_acquire(event); }
  static void Release(void* event) { __tsan_release(event); }
#else
  static void Acquire(void* /*event*/) {}
  static void Release(void* /*event*/) {}
#endif

  // Only their addresses are used.
  char made_ = 0;
  char reacted_ = 0;
};

}  // namespace ballast
