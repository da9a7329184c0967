#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace ballast {

// The memory that a step's activations come from, within a reservation.
class Arena {
 public:
  static constexpr size_t kAlignment = 64;

  // Makes an arena this thread's, while it lives.
  class Use {
   public:
    explicit Use(Arena& arena);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    Arena* const outer_;
  };

  // Uninitialized memory from this thread's arena, which throws kNoRoom if the budget cannot cover it. A
  // thread without one, as in a warm-up, gets it from the heap, where the runtime's charge covers it.
  static std::shared_ptr<std::byte> AllocateOnThisThread(int64_t bytes);

  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  virtual ~Arena() = default;

  // What has been added to the reservation that it began with.
  virtual int64_t extended_bytes() const = 0;
  // If an allocation has been refused inside a library, throws that refusal again: a library may pass on only
  // its words, or less.
  virtual void RethrowRefusal() const {}

 protected:
  Arena() = default;

 private:
  virtual std::shared_ptr<std::byte> Allocate(int64_t bytes) = 0;
};

}  // namespace ballast
