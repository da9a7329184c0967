#pragma once

#include <semaphore>
#include <string>
#include <utility>
#include <vector>

#include "core/catalog/registry.h"
#include "tests/support/fixtures.h"

namespace ballast {

// A registry over an empty folder of models. The test's thread is the scheduler's.
class RegistryFixture : public testing::Test {
 protected:
  explicit RegistryFixture(std::vector<DeviceBudget> budgets) : memory(std::move(budgets)) {}

  void AwaitOpening() {
    opened.acquire();
    registry.CollectOpened();
  }

  Lease Open(const std::string& name) {
    Registry::Pending pending;
    if (Lease model = registry.Acquire(name, pending)) return model;
    AwaitOpening();
    return registry.Acquire(name, pending);
  }

  Scratch root;
  Scratch state;
  MemoryManager memory;
  Pager pager{memory, PageCache::kKeep};
  Gpus gpus{{}, memory, 1, PageCache::kKeep};
  std::counting_semaphore<> opened{0};
  Registry registry{
      {root.path()}, state.path(),
      memory,        pager,
      gpus,          {.wake = [this] { opened.release(); }, .opened = [](const Model& /*model*/) {}}};
};

}  // namespace ballast
