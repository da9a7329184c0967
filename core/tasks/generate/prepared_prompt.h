#pragma once

#include <optional>

#include "core/grammar/grammar_source.h"
#include "core/memory/metered_resource.h"
#include "core/tasks/generate/generation_terms.h"

namespace ballast {

// A generate request as it is admitted: its prompt rendered and tokenized, its settings validated, and its
// memory sized. It is made once, however long the request waits for room, and holds no lease on its model.
class PreparedPrompt {
 public:
  // For any thread. `earlier` is the conversation that the request continues, if there is one. Throws
  // kInvalidArgument for a bad request.
  PreparedPrompt(MemoryManager& memory, const Model& model, const GenerateRequest& request,
                 const std::optional<ConversationFile>& earlier);

  // For the scheduler's thread, before each try. It sizes the request the first time, and again if the room
  // that it would have alone has shrunk, as when a model is pinned. Throws kResourceExhausted for one that
  // could never fit beside the `grammar_bytes` that it needs.
  void Size(const JobServices& services, const Model& model, const GenerateRequest& request,
            int64_t grammar_bytes);

  // A conversation's earlier tokens, and then the request's own.
  std::span<const TokenId> tokens() const { return tokens_; }
  const GenerationTerms& terms() const { return *terms_; }
  const std::optional<GrammarSource>& grammar() const { return grammar_; }
  const GenerationNeed& need() const { return *need_; }

  MeteredResource heap;

 private:
  TokenIds tokens_{&heap};
  std::optional<GenerationTerms> terms_;
  std::optional<GrammarSource> grammar_;
  std::optional<GenerationNeed> need_;
};

}  // namespace ballast
