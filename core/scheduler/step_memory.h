#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "core/memory/memory_manager.h"
#include "core/nn/backend.h"

namespace ballast {

// The commitments that steps run in. Each device's is made once, for the most that any running job needs
// alone, so every job can have a step once the others' have ended. A batch grows past that, and a step runs
// beside another, only as far as there is room. Only the scheduler's thread uses it.
class StepMemory {
 public:
  // Keeps the room for one job's steps. Move-only.
  class Hold {
   public:
    Hold() = default;
    Hold(Hold&& other) noexcept : owner_(other.owner_), held_(std::exchange(other.held_, {})) {}
    Hold& operator=(Hold other) noexcept {
      std::swap(owner_, other.owner_);
      held_.swap(other.held_);
      return *this;
    }
    ~Hold();

   private:
    friend class StepMemory;
    StepMemory* owner_ = nullptr;
    StepRoom held_;
  };

  // The room of one step, from its planning until this ends or is cleared.
  class Claim {
   public:
    explicit Claim(StepMemory& owner) : owner_(owner) {}
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { Clear(); }

    // Whether it has that room, or can be given it: from the holds' commitment, and then beyond that. Unless
    // it may `displace`, nothing is spilled or evicted from a cache for it.
    bool Cover(const StepRoom& room, bool displace = true);
    void Clear();

   private:
    StepMemory& owner_;
    StepRoom covered_;
    StepRoom shared_;  // The part of that which is in the holds' commitment.
    std::vector<Commitment> beyond_;
  };

  StepMemory(MemoryManager& memory, const Backends& backends);

  // Throws kNoRoom, and holds nothing, if the budget cannot cover it.
  Hold Keep(const StepRoom& room);

 private:
  struct Shared {
    void ShrinkToFit();

    std::multiset<int64_t> needs;
    int64_t claimed = 0;
    Commitment commitment;  // For the largest need, or for all that is claimed.
  };

  MemoryManager& memory_;
  std::map<DeviceId, Shared> devices_;
};

}  // namespace ballast
