#pragma once

#include <optional>

#include "core/memory/metered_resource.h"
#include "core/tasks/generate/generation_terms.h"

namespace ballast {

// A generate request as it is admitted: its prompt rendered and tokenized, its settings validated, and its
// memory sized. It is made once, however long the request waits for room, and holds no lease on its model.
class PreparedPrompt {
 public:
  // `turn` is the request's place in its conversation, if it has one, and is first in line. Throws
  // kInvalidArgument for a bad request, and kResourceExhausted for one that could never fit.
  PreparedPrompt(const JobServices& services, const Model& model, const GenerateRequest& request,
                 const Conversations::Turn* turn);

  // For a request that has waited: sizes it again if the room that it would have alone has shrunk, as when
  // a model is pinned. Throws kResourceExhausted.
  void Recheck(const JobServices& services, const Model& model, const GenerateRequest& request);

  // A conversation's earlier tokens, and then the request's own.
  std::span<const TokenId> tokens() const { return tokens_; }
  const GenerationTerms& terms() const { return *terms_; }
  const GenerationNeed& need() const { return *need_; }

  MeteredResource heap;

 private:
  int64_t held_bytes() const { return heap.bytes() + kLeastMargin; }
  void Size(const JobServices& services, const Model& model, const GenerateRequest& request);

  TokenIds tokens_{&heap};
  std::optional<GenerationTerms> terms_;
  std::optional<GenerationNeed> need_;
};

}  // namespace ballast
