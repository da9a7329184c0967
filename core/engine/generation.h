#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/engine/jobs.h"
#include "core/text/text_stream.h"

namespace ballast {

// One sequence from its prompt to its last token: the state of a generate job that has started.
class Generation {
 public:
  // A request as validated, with the model's defaults applied.
  struct Terms {
    Sampling sampling;
    uint64_t seed = 0;
    int64_t max_tokens = 0;
    FinishReason at_max_tokens = FinishReason::kLength;
    std::vector<std::string> stops;
  };

  // What a sequence holds at most: for its steps and state, and for its tokens and reply.
  struct Need {
    Need(const JobServices& services, const Model& model, const GenerateRequest& request,
         int64_t prompt_tokens, int64_t max_tokens);

    int64_t total() const { return work + reply; }

    int64_t work;
    int64_t reply;
  };

  // Throws kNoRoom if its need cannot be committed now.
  Generation(const JobServices& services, Lease model, const GenerateRequest& request,
             std::span<const TokenId> prompt, Terms terms);
  ~Generation();

  // Reads the next part of the prompt, or makes one token. Returns a piece if there is one to send.
  std::optional<GeneratedPiece> Step();

  std::shared_ptr<const Reservation> reply_charge() const { return reply_charge_; }

 private:
  void TakeLogits(const Rows& logits);
  void AddToken(TokenId token);
  void AddText(const std::string& text);

  JobServices services_;
  Lease model_;
  const GenerateRequest& request_;
  Terms terms_;
  Commitment work_;
  std::shared_ptr<Reservation> reply_charge_;
  int64_t prompt_tokens_;
  std::vector<TokenId> tokens_;
  KvState state_;
  TextStream text_;
  bool nothing_decoded_ = true;
  GeneratedPiece piece_;  // What has not been sent.
};

}  // namespace ballast
