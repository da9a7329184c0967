#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/grammar/grammar_source.h"
#include "core/grammar/masks/token_masks.h"
#include "core/memory/heap/heap_tally.h"
#include "core/tasks/generate/generation_terms.h"
#include "core/tasks/grammar_cache.h"

namespace ballast {

// What a request's constraint and tools ask of its answer, if anything. It is charged to `heap`. For any
// thread.
std::optional<GrammarSource> GrammarSourceOf(const Model& model, const GenerateRequest& request,
                                             const GenerationTerms& terms, MemoryManager& memory,
                                             MeteredResource& heap);

// Keeps one generation's answer within its grammar. Until Obtain() it is empty, and holds nothing.
class AnswerGrammar {
 public:
  explicit AnswerGrammar(const JobServices& services) : memory_(services.memory), cache_(services.grammars) {}

  // What a request needs beside its own memory, as far as that is known before its grammar has been compiled.
  static int64_t LeastBytes(const Model& model);

  // False while the grammar is being compiled; call it again once that has ended. Throws what compiling did.
  bool Obtain(const Lease& model, std::string_view owner, const GrammarSource& source,
              const GenerateRequest& request, const GenerationTerms& terms);
  bool compiling() const { return hold_ && !hold_->ready(); }
  // For a request that has not started after all.
  void Release();

  // All that it keeps from others, once it has the room that it wants.
  int64_t held_bytes() const { return hold_ ? hold_->bytes() + wanted_room() : 0; }

  // What is committed for following the answer, which takes more as that grows. Between steps, raise it to
  // what the next token may want. SetRoom() throws kNoRoom.
  int64_t room() const { return room_.bytes() + overdrawn_; }
  int64_t wanted_room() const;
  void SetRoom(int64_t bytes);

  // For a step's thread. Rules out the tokens that cannot follow `answer`, which has the tokens that have
  // been taken; `first` is as for Tokenizer::Decode(). False if the answer is whole and nothing can follow.
  // Throws kInvalidArgument if it can neither go on nor end, or if that takes too much to find.
  bool Apply(std::span<const TokenId> answer, bool first, std::span<float> logits);

 private:
  int64_t Cover(int64_t bytes);

  MemoryManager& memory_;
  GrammarCache& cache_;
  std::unique_ptr<GrammarCache::Hold> hold_;
  TokenMasks::Rules rules_;

  Commitment room_;
  std::vector<Commitment> overdrafts_;  // For masks that took more than was foreseen.
  int64_t overdrawn_ = 0;
  std::vector<Reservation> charges_;  // Within the room.
  int64_t charged_ = 0;
  HeapTally tally_;
  std::optional<TokenMasks> masks_;
  int64_t accepted_ = 0;  // How many of the answer's tokens the masks have been told of.
  bool next_is_first_ = false;
  Clock::duration time_owed_{};  // By which its masks have lately taken more than their share.
};

}  // namespace ballast
