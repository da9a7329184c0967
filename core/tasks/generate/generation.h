#pragma once

#include <memory>
#include <optional>
#include <span>

#include "core/chat/reply_parser.h"
#include "core/tasks/generate/generation_terms.h"
#include "core/tasks/generate/sampler.h"
#include "core/text/text_stream.h"

namespace ballast {

// Turns a generation's new tokens into replies, and tells when it has ended.
class Generation {
 public:
  // The arguments outlive it, but for `prompt`. `charge` covers the reply.
  Generation(const Model& model, const GenerateRequest& request, const GenerationTerms& terms,
             std::span<const TokenId> prompt, Reservation& charge, MemoryManager& memory);

  bool finished() const { return finish_.has_value(); }
  int64_t generated_tokens() const { return piece_.generated_tokens; }
  int64_t parser_bytes() const { return heap_.bytes(); }
  // Whether the next token is `first`, for Tokenizer::Decode().
  bool nothing_decoded() const { return nothing_decoded_; }

  // What came of the prompt. Call it before the first token.
  void Begin(std::span<const float> logits, int64_t cached_tokens);
  // If the reply must grow past what was foreseen, `margin` is given up first, to make room for that. It is
  // the same for every token.
  void AddToken(TokenId token, Commitment& margin);
  // Takes a token and then the likeliest at its position. Call it before that token's AddToken().
  void AddLogprobs(std::span<const ScoredToken> scores);
  // Ends it with no further token, where its grammar is complete.
  void Stop() { Finish(FinishReason::kStop); }
  // What there is to send, if anything. The piece that says it has finished is the last.
  std::optional<GeneratedPiece> TakePiece();

 private:
  // The parser's memory, which spends the margin before it takes any.
  class ParserHeap final : public std::pmr::memory_resource {
   public:
    explicit ParserHeap(Generation& owner) : owner_(owner) {}

   private:
    void* do_allocate(size_t bytes, size_t alignment) override;
    void do_deallocate(void* data, size_t bytes, size_t alignment) override;
    bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

    Generation& owner_;
  };

  void SpendMargin();
  // For more of a reply than was foreseen.
  void CoverMore(int64_t bytes);
  void Echo(std::span<const TokenId> prompt);
  std::string BytesOf(TokenId token) const;
  void AddText(const std::string& text, bool last = false);
  // `read` is how many bytes of text the parser has just been given.
  void AddParts(ReplyParts parts, int64_t read);
  void Finish(FinishReason reason);

  const Model& model_;
  const GenerateRequest& request_;
  const GenerationTerms& terms_;
  Reservation& charge_;
  // Split from that, for a stream whose caller keeps the pieces. They share it, so it lasts until they are
  // gone.
  std::shared_ptr<Reservation> unsent_;
  TextStream text_;               // In a chat it has only the stop strings that the parser has not.
  Commitment* margin_ = nullptr;  // From the first token on.
  MeteredResource heap_;
  ParserHeap parser_heap_{*this};
  std::optional<ReplyParser> parser_;  // For a chat.
  bool nothing_decoded_ = true;
  int64_t text_bytes_ = 0;  // Of all its tokens so far.
  std::optional<FinishReason> finish_;
  GeneratedPiece piece_;  // What has not been sent.
};

}  // namespace ballast
