#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/dtype.h"
#include "core/base/kv_type.h"
#include "core/base/units.h"
#include "core/catalog/model_kind.h"
#include "core/catalog/model_listing.h"
#include "core/chat/chat.h"
#include "core/chat/constraint.h"
#include "core/estimate/workload.h"
#include "core/formats/sampling.h"
#include "core/formats/tensor_data.h"
#include "core/memory/reservation.h"

namespace ballast {

struct ModelRef {
  std::string name;
  std::string version;  // Empty for the one that is served.
};

// A request's place in a conversation: its input follows all the earlier input and output.
struct ConversationTurn {
  std::string id;
  bool start = false;  // It begins the conversation, in place of any of that id.
  bool end = false;    // The conversation is deleted afterwards.
};

inline constexpr int64_t kNoTokenLimit = -1;

// What is left unset comes from the model's generation_config.json.
struct GenerateRequest {
  ModelRef model;
  std::optional<std::string> text;  // If unset, `chat` or `ids` is the prompt.
  std::optional<Chat> chat;
  std::vector<int32_t> ids;
  std::optional<ConversationTurn> conversation;
  std::optional<bool> add_special_tokens;  // If unset, only a text that begins a sequence gets them.
  std::optional<int64_t> max_tokens;       // kNoTokenLimit overrides the model's own limit too.
  int64_t min_tokens = 0;                  // No end token, stop token or stop string ends it sooner.
  std::optional<int64_t> max_length;       // With the prompt. As in transformers, `max_tokens` overrides it.
  std::optional<bool> sample;              // False is greedy at any temperature. True needs no temperature.
  SamplingChoices sampling;
  std::map<int32_t, float> logit_bias;
  std::vector<int32_t> allowed_ids;  // Empty for all.
  std::optional<Constraint> constraint;
  std::optional<uint64_t> seed;
  std::vector<std::string> stops;
  std::vector<int32_t> stop_ids;
  std::optional<std::vector<int32_t>> end_ids;  // In place of the model's own.
  bool ignore_eos = false;
  bool single_tool_call = false;  // A chat's reply ends at its first.

  bool stream = false;        // A piece for each token, rather than one at the end.
  bool keeps_pieces = false;  // The caller keeps pieces past the job's end, so each comes with a charge.
  bool keeps_text =
      false;  // The caller keeps all of a stream's text, so that is charged as a whole reply is.
  bool open_ended = false;     // `max_tokens` is only a ceiling, so memory is taken as the answer grows.
  bool implied_limit = false;  // `max_tokens` is the API's default, so the model's option overrides it.
  bool echo = false;           // The text begins with the prompt's.
  bool want_logits = false;
  bool want_prompt_ids = false;
  std::optional<int64_t> logprobs;         // Of each new token, and of this many of the likeliest.
  std::optional<int64_t> prompt_logprobs;  // The same for the prompt's tokens.
};

enum class FinishReason : uint8_t {
  kEos,
  kStop,
  kLength,   // max_tokens
  kContext,  // The model's context is full.
  kToolCalls,
};

// From the model's own logits, before any penalty, bias or temperature.
struct TokenLogprob {
  int32_t id = 0;
  float logprob = 0;
  std::string bytes;  // They may be part of a character.
};

struct PositionLogprobs {
  TokenLogprob chosen;
  std::vector<TokenLogprob> likeliest;
};

struct PromptLogprobs {
  Reservation charge;
  std::vector<PositionLogprobs> positions;  // Nothing predicts the first, so it has only its token.
  // In characters of the echoed text: where each token begins, and last where the prompt ends.
  std::vector<int64_t> text_offsets;
};

struct GeneratedPiece {
  std::shared_ptr<const Reservation> charge;  // Covers it and its copies, if the caller keeps pieces.
  std::optional<std::string> text;  // New text, in whole characters. Unset for a model with no tokenizer.
  std::vector<int32_t> ids;
  // These three are a chat's, and are not in the text. The reasoning comes before the text, and calls after
  // it.
  std::string reasoning;
  std::vector<CallDelta> call_deltas;  // Only in a stream.
  std::vector<ToolCall> tool_calls;    // Each in the piece that completes it.
  std::vector<PositionLogprobs> logprobs;
  // In the first piece, if asked for.
  std::vector<float> logits;
  std::vector<int32_t> prompt_ids;
  std::shared_ptr<const PromptLogprobs> prompt_logprobs;

  std::string version;
  int64_t prompt_tokens = 0;           // With a conversation's earlier ones.
  int64_t cached_tokens = 0;           // Those of them that were not computed again.
  int64_t generated_tokens = 0;        // So far.
  Clock::time_point first_token_time;  // Once there is one.
  std::optional<FinishReason> finish;  // In the last piece.
  std::string stop_text;               // The stop string that ended it, if one did.
  int64_t reasoning_tokens = 0;        // Those of the generated tokens that were a chat's reasoning.
};

// Throws kInvalidArgument, for a model with no tokenizer.json that was given text or asked for it.
[[noreturn]] void FailNoTokenizer(std::string_view model);
// Throws kResourceExhausted for more sequences than one request may have.
void CheckBatchSize(int64_t sequences, std::string_view unit = "sequences");

struct EmbedRequest {
  enum class Scores : uint8_t {
    kNone,
    kOfLabels,     // Each label's, from a classifier.
    kOfRelevance,  // Each text's to the `query`, from a classifier with one label.
  };

  ModelRef model;
  std::vector<std::string> texts;
  std::vector<std::string> text_pairs;  // None, or one for each text.

  // In place of texts: sequences one after another, with the length of each. The mask and the types are
  // empty, or as long as the ids.
  std::vector<int32_t> ids;
  std::vector<int64_t> lengths;
  std::vector<int32_t> attention_mask;
  std::vector<int32_t> token_types;

  std::optional<std::string> prompt_name;  // Among the folder's.
  std::optional<std::string> prompt;       // In place of one of those.
  std::optional<int64_t> dimensions;       // Only the first, at unit length again if the model's are.
  std::optional<bool> truncate;    // Cuts text that is too long. If unset, the model's option decides.
  bool add_special_tokens = true;  // To texts.
  bool doubt_ids = false;  // They may be another tokenizer's, so they must show the model's special tokens.
  Scores scores = Scores::kNone;
  std::string query;
  std::optional<int64_t> longest_document;  // Each text that is ranked is first cut to this many tokens.
  bool want_hidden_states = false;
  bool want_token_logits = false;  // Of a model that scores each token.
  bool want_ids = false;
};

struct Embeddings {
  std::string version;
  int64_t count = 0;
  int64_t width = 0;
  std::vector<float> vectors;       // [count, width]
  std::vector<std::string> labels;  // A classifier's, if it labels whole texts.
  std::vector<float> logits;        // [count, labels]
  std::vector<float> scores;        // The same, if asked for.
  int64_t tokens = 0;
  int64_t cached_tokens = 0;

  // If asked for. Shorter sequences are padded, with zeros and with -1.
  int64_t longest = 0;
  int64_t hidden = 0;
  std::vector<float> hidden_states;  // [count, longest, hidden]
  std::vector<int32_t> ids;          // [count, longest]
  int64_t token_labels = 0;
  std::vector<float> token_logits;  // [count, longest, token_labels]
};

// The indexes of the `most` highest scores, the highest first.
std::vector<int64_t> Ranking(std::span<const float> scores, std::optional<int64_t> most);

struct InferRequest {
  ModelRef model;
  std::vector<TensorData> inputs;
  std::vector<std::string> outputs;  // Empty for all.
  std::optional<Workload> made_up;   // In place of the inputs: zeros.
};

struct Inference {
  std::string version;
  std::vector<TensorData> outputs;
  int64_t rows = 1;  // Of the request, if the program takes batches.
};

struct ModelDetails {
  ModelListing listing;
  std::string architecture;
  std::string base;  // An adapter's.
  ModelKind kind = ModelKind::kGenerator;
  bool has_tokenizer = false;
  std::string tokenizer_problem;  // Why it has none, if a hub cache may have left it out.
  std::string_view dtype;
  KvType state_dtype = KvType::kF32;
  int64_t parameters = 0;
  int64_t weight_bytes = 0;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t vocabulary = 0;
  int64_t context = 0;
  int64_t embedding_width = 0;
  std::vector<std::string> labels;
  std::vector<std::string> prompts;  // Their names.
  bool chats = false;
  std::vector<std::string> notes;
  int64_t state_bytes_per_token = 0;
  int64_t state_bytes_per_sequence = 0;  // Its recurrent layers'.
  std::vector<TensorForm> inputs;        // A program's.
  std::vector<TensorForm> outputs;
  int64_t max_batch = 1;
  double offload = 0;
  bool pinned = false;
  std::vector<std::string> resident;
  std::optional<double> idle_timeout_seconds;
};

}  // namespace ballast
