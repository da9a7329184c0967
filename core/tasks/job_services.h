#pragma once

#include "core/catalog/registry.h"
#include "core/scheduler/lanes.h"
#include "core/state/activation_cache.h"
#include "core/state/conversations.h"
#include "core/state/state_pool.h"
#include "core/tasks/grammar_cache.h"
#include "core/tasks/paging_advisor.h"
#include "core/tasks/preparers.h"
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
  WaitingInputs& waiting;
  Preparers& preparers;
  GrammarCache& grammars;
  PagingAdvisor& advisor;
  bool drafts_by_default = true;  // Whether `draft: auto` uses n-grams.
};

}  // namespace ballast
