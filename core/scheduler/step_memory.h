#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "core/memory/memory_manager.h"
#include "core/nn/backend.h"

namespace ballast {

// The commitments that steps run in. Steps run one at a time, so each device's is made once, for the most
// that any running job needs alone. A batch grows past that only as far as there is room. Only the
// scheduler's thread uses it.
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

  // What one step has beyond the holds.
  struct Extension {
    std::vector<Commitment> commitments;
    StepRoom bytes;
  };

  StepMemory(MemoryManager& memory, const Backends& backends);

  // Throws kNoRoom, and holds nothing, if the budget cannot cover it.
  Hold Keep(const StepRoom& room);
  // Whether a step can grow to take that room, with what it has in `extension` and what can be added there.
  bool Cover(const StepRoom& room, Extension& extension);

 private:
  struct Shared {
    std::multiset<int64_t> needs;
    Commitment commitment;  // For the largest.
  };

  MemoryManager& memory_;
  std::map<DeviceId, Shared> devices_;
};

}  // namespace ballast
