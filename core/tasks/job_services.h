#pragma once

#include "core/catalog/registry.h"
#include "core/scheduler/lanes.h"
#include "core/state/conversations.h"
#include "core/state/state_pool.h"
#include "core/tasks/waiting_inputs.h"

namespace ballast {

// What jobs work with, on the scheduler's thread.
struct JobServices {
  MemoryManager& memory;
  Registry& registry;
  Lanes& lanes;
  StatePool& pool;
  ActivationCache& cache;
  StateCache& states;
  Conversations& conversations;
  struct Bridge {  // BRIDGE
    Bridge(WaitingInputs& given) : inputs(&given) {}
    Bridge(ProgramRunner& given) : programs(&given) {}
    WaitingInputs& Get(MemoryManager& memory, Lanes& lanes) {
      if (programs != nullptr) lanes.Bridge(*programs);
      if (inputs == nullptr) inputs = (own = std::make_shared<WaitingInputs>(memory)).get();
      return *inputs;
    }
    WaitingInputs* inputs = nullptr;
    ProgramRunner* programs = nullptr;
    std::shared_ptr<WaitingInputs> own;
  } bridge;
  WaitingInputs& waiting = bridge.Get(memory, lanes);
};

}  // namespace ballast
