#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/catalog/registry.h"
#include "core/scheduler/job.h"
#include "core/state/conversations.h"

namespace ballast {

// Jobs that run no step of a model, and pass those that wait for room.

// Runs `action` at once, and finishes when `done`, if there is one, is true.
std::unique_ptr<Job> MakeActionJob(std::function<void()> action, std::function<bool()> done = nullptr);
// Calls `open` until it gives a model, and hands that to `use`.
std::unique_ptr<Job> MakeOpenJob(std::function<Lease(Registry::Pending&)> open,
                                 std::function<void(Model&)> use);
// Calls `close` until it gives the models to wait for, and `closed` once they are gone.
std::unique_ptr<Job> MakeCloseJob(std::function<std::optional<Registry::Closing>()> close,
                                  std::function<void()> closed);
// After the turns that came before it.
std::unique_ptr<Job> MakeDeleteJob(Conversations& conversations, ConversationName name);

}  // namespace ballast
