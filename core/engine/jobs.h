#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/cache/conversations.h"
#include "core/cache/state_pool.h"
#include "core/engine/batcher.h"
#include "core/engine/requests.h"
#include "core/schedule/registry.h"

namespace ballast {

// What jobs work with, on the scheduler's thread.
struct JobServices {
  MemoryManager& memory;
  Registry& registry;

  Batcher& batcher;
  StatePool& pool;
  ActivationCache& cache;
  StateCache& states;
  Conversations& conversations;
};

// A reply exists as the engine's result, as a message, and as that message's bytes.
inline constexpr int64_t kReplyCopies = 3;

std::unique_ptr<Job> MakeGenerateJob(const JobServices& services, GenerateRequest request, Caller& caller,
                                     std::function<void(GeneratedPiece)> send);
std::unique_ptr<Job> MakeEmbedJob(const JobServices& services, EmbedRequest request, Caller& caller,
                                  std::function<void(Embeddings)> send);

// What requests share.

// Null while the model is being opened.
Lease AcquireVersion(Registry& registry, const ModelRef& model, Registry::Pending& pending);

// Throws kInvalidArgument if the model has none.
const Tokenizer& TokenizerOf(const Model& model);

// Throws kInvalidArgument for a value that is not from 0 to `limit` - 1.
void CheckIds(std::span<const int32_t> ids, int64_t limit, std::string_view what, std::string_view range);

}  // namespace ballast
