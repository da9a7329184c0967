#include "core/tasks/generate/generation_terms.h"

#include <algorithm>
#include <limits>
#include <random>
#include <ranges>

#include "core/estimate/footprint.h"
#include "core/tasks/generate/prompt_scores.h"

namespace ballast {
namespace {

constexpr int64_t kWireIdBytes = 8;
constexpr int64_t kMostLogprobs = 20;
constexpr int64_t kLogprobBytes = 48;
// An answer with no max_tokens is admitted for this many, and given as many again each time that it gets
// there.
constexpr int64_t kHorizonTokens = 256;
// What such an answer leaves free, for the runtime's charge to grow into.
constexpr int64_t kRoomForRuntime = 4 * kMiB;

std::vector<std::string> ReadStops(const GenerateRequest& request, const Model& model) {
  if (request.stops.empty()) return model.defaults().stops;
  TokenizerOf(model);
  CheckStops(request.stops);
  return request.stops;
}

// A request that chooses how to sample means to sample, so it is greedy only if it or the model says so.
double TemperatureOf(const GenerateRequest& request, const GenerationDefaults& defaults) {
  if (request.sampling.temperature) return *request.sampling.temperature;
  if (defaults.sampling.temperature > 0) return defaults.sampling.temperature;
  const bool samples = request.sample.value_or(request.sampling.narrows());
  return samples ? defaults.temperature.value_or(1) : 0;
}

uint64_t SeedOf(const GenerateRequest& request, const GenerationDefaults& defaults) {
  if (request.seed) return *request.seed;
  return defaults.seed ? *defaults.seed : std::random_device()();
}

void CheckTokenRules(const GenerateRequest& request, int64_t vocabulary) {
  for (const auto& [id, bias] : request.logit_bias) {
    if (id < 0 || id >= vocabulary || !(std::abs(bias) <= 100))
      FailArgument("logit_bias gives token {} a bias of {}, but tokens are 0 to {} and biases -100 to 100",
                   id, bias, vocabulary - 1);
  }
  CheckIds(request.allowed_ids, vocabulary, "allowed_token_ids: token", "the vocabulary");
  CheckIds(request.stop_ids, vocabulary, "stop_token_ids: token", "the vocabulary");
  if (request.end_ids) CheckIds(*request.end_ids, vocabulary, "end_id: token", "the vocabulary");
}

// Nothing if only the context limits them.
std::optional<int64_t> NewTokensOf(const GenerateRequest& request, const GenerationDefaults& defaults,
                                   int64_t prompt_tokens) {
  if (request.max_tokens == kNoTokenLimit) return std::nullopt;
  if (request.implied_limit && defaults.limit_is_option) return defaults.max_tokens;
  if (request.max_tokens) return request.max_tokens;
  const std::optional<int64_t> length = request.max_length ? request.max_length : defaults.max_length;
  if (!length) return defaults.max_tokens;
  if (*length <= prompt_tokens) {
    FailArgument(
        "{}max_length is {}, but it counts the prompt, which has {} tokens; raise it, or give max_tokens",
        request.max_length ? "" : "the model's ", *length, prompt_tokens);
  }
  return *length - prompt_tokens;
}

int64_t ReplyBytesPerToken(const GenerateRequest& request) {
  return kWireIdBytes + kTextBytesPerToken + (request.logprobs ? (*request.logprobs + 2) * kLogprobBytes : 0);
}

// A generation's need, beside the room that it would have alone.
struct GenerationFit {
  GenerationFit(const JobServices& services, const Model& model, const GenerationNeed& need, int64_t held) {
    const StateLayout& layout = model.layout();
    host_room = services.registry.RoomFor(model, kHost) - held;
    room = layout.home() == kHost ? host_room : services.registry.RoomFor(model, layout.home());
    host = need.step.at(kHost) + need.own;
    stateless = layout.home() == kHost ? host : need.step.at(layout.home());
    spilling =
        stateless + layout.RoomFor(need.state_bytes - services.pool.MostSpilled(layout, host_room - host));
  }

  bool fits() const { return spilling <= room && host <= host_room; }

  int64_t host_room = 0;
  int64_t room = 0;       // On its model's device.
  int64_t host = 0;       // Apart from its state.
  int64_t stateless = 0;  // The same, on its model's device.
  int64_t spilling = 0;   // With the state that the disk cannot take.
};

}  // namespace

int64_t UnsentPiecesBytes(const GenerateRequest& request) {
  if (!request.stream || !request.keeps_pieces) return 0;
  // A caller is backlogged at 8 pieces, and may be writing as many. Only one at a time exists as text too.
  constexpr int64_t kMostPieces = 18;
  constexpr int64_t kPieceBytes = 512;
  const int64_t prompt =
      request.text ? std::ssize(*request.text) : std::ssize(request.ids) * kTextBytesPerToken;
  return kMostPieces * (kPieceBytes + ReplyBytesPerToken(request)) + 4 * kKiB +
         (request.echo ? kReplyCopies * prompt : 0);
}

void ApplyTokenRules(const GenerateRequest& request, std::span<float> logits) {
  for (const auto& [id, bias] : request.logit_bias) logits[id] += bias;
  if (request.allowed_ids.empty()) return;
  std::vector<bool> allowed(logits.size());
  for (const TokenId id : request.allowed_ids) allowed[id] = true;
  for (size_t id = 0; id < logits.size(); ++id) {
    if (!allowed[id]) logits[id] = -std::numeric_limits<float>::infinity();
  }
}

GenerationTerms::GenerationTerms(const GenerateRequest& request, const Model& model, int64_t tokens)
    : prompt_tokens(tokens), seed(SeedOf(request, model.defaults())), stops(ReadStops(request, model)) {
  const GenerationDefaults& defaults = model.defaults();
  sampling = defaults.sampling;
  request.sampling.ApplyTo(sampling);
  sampling.temperature = TemperatureOf(request, defaults);
  sampling.Check();
  if (!request.sample.value_or(true)) sampling.temperature = 0;
  CheckTokenRules(request, model.network().vocabulary);
  if (request.echo && request.conversation)
    FailArgument("a conversation's turn gives only its new text; leave out exclude_input_in_output");
  if (request.prompt_logprobs && request.conversation)
    FailArgument("a conversation's earlier tokens are not run again; leave out return_prompt_logprobs");
  if (const int64_t count = request.logprobs.value_or(0); count < 0 || count > kMostLogprobs)
    FailArgument("{} of the likeliest tokens are asked for, but logprobs has 0 to {}", count, kMostLogprobs);
  max_tokens = NewTokensOf(request, defaults, prompt_tokens).value_or(model.context());
  if (max_tokens < 0)
    FailArgument("max_tokens is {}, but it must be 0 or more, or -1 for no limit", max_tokens);
  if (request.min_tokens < 0) FailArgument("min_tokens is {}, but it must be 0 or more", request.min_tokens);
  if (max_tokens > 0 && request.min_tokens > max_tokens) {
    FailArgument("min_tokens is {}, but the answer may have at most {} tokens; lower it, or raise max_tokens",
                 request.min_tokens, max_tokens);
  }
  // The last token is never read back, so a prompt that fills the context still gets one.
  if (const int64_t left = std::max<int64_t>(model.context() - prompt_tokens, 1); max_tokens > left) {
    max_tokens = left;
    at_max_tokens = FinishReason::kContext;
  }
  provided_tokens = max_tokens;
}

GenerationNeed::GenerationNeed(const JobServices& services, const Model& model,
                               const GenerateRequest& request, int64_t prompt_tokens, int64_t max_tokens) {
  const StateLayout& layout = model.layout();
  const int64_t tokens = prompt_tokens + max_tokens;
  step = services.lanes.RoomFor(model, {std::min(prompt_tokens, kStepTokens), 1, tokens});
  if (request.prompt_logprobs) {
    const int64_t scored = std::min(prompt_tokens, ScoredStepTokens(model));
    for (const auto& [device, bytes] : services.lanes.RoomFor(model, {scored, 1, tokens, scored - 1}))
      step[device] = std::max(step[device], bytes);
  }
  state_bytes = layout.PeakBytes(tokens, kStepTokens);
  // Logits have a fourth copy, for the cache.
  const int64_t sent =
      (request.stream && !request.keeps_text ? 0 : max_tokens * ReplyBytesPerToken(request)) +
      (request.want_logits ? model.network().vocabulary * 6 : 0) +
      (request.want_prompt_ids ? prompt_tokens * kWireIdBytes : 0) +
      (request.prompt_logprobs ? prompt_tokens * kWireIdBytes : 0) +
      (request.echo ? prompt_tokens * (kWireIdBytes + kTextBytesPerToken) : 0);
  own = SequenceBytes(layout, tokens, request.conversation.has_value()) + kReplyCopies * sent +
        UnsentPiecesBytes(request) +
        (request.prompt_logprobs ? PromptScores::Bytes(request, prompt_tokens) : 0);
}

bool GenerationNeed::Fits(const JobServices& services, const Model& model, int64_t held) const {
  return GenerationFit(services, model, *this, held).fits();
}

int64_t GenerationTerms::NextHorizon(const JobServices& services, const Model& model,
                                     const GenerateRequest& request, int64_t held, int64_t reached) const {
  const auto fits = [&](int64_t count) {
    return GenerationNeed(services, model, request, prompt_tokens, count)
        .Fits(services, model, held + kRoomForRuntime);
  };
  const int64_t most = std::min(max_tokens, reached + kHorizonTokens);
  if (fits(most)) return most;
  const auto counts = std::views::iota(int64_t{1}, most + 1);
  return static_cast<int64_t>(std::ranges::partition_point(counts, fits) - counts.begin());
}

GenerationNeed GenerationTerms::RequireFit(const JobServices& services, const Model& model,
                                           const GenerateRequest& request, int64_t held,
                                           int64_t new_tokens) const {
  GenerationNeed need(services, model, request, prompt_tokens, new_tokens);
  const GenerationFit fit(services, model, need, held);
  if (fit.fits()) return need;
  const std::string what = Format("a prompt of {} tokens and {} new ones on model {}", prompt_tokens,
                                  new_tokens, Quoted(model.name()));
  constexpr std::string_view kAdvice = "shorten the prompt, lower max_tokens, or ";
  if (fit.spilling <= fit.room) services.memory.Refuse(false, what, fit.host, fit.host_room, kAdvice);
  services.memory.Refuse(
      false, what, fit.spilling, fit.room,
      fit.stateless <= fit.room ? "shorten the prompt, lower max_tokens, raise --disk, or " : kAdvice,
      model.layout().home());
}

std::optional<FinishReason> GenerationTerms::EndAt(const GenerateRequest& request, TokenId token) const {
  if (std::ranges::count(request.stop_ids, token) > 0) return FinishReason::kStop;
  if (!request.ignore_eos && std::ranges::count(end_tokens, token) > 0) return FinishReason::kEos;
  return std::nullopt;
}

std::optional<Digest> GenerationTerms::ResultKey(const Digest& root, const GenerateRequest& request,
                                                 std::span<const TokenId> prompt) const {
  const bool greedy = sampling.temperature == 0 || max_tokens == 0;
  if (request.conversation || request.logprobs || request.prompt_logprobs || (!greedy && !request.seed) ||
      (max_tokens == 0 && !request.want_logits))
    return std::nullopt;
  Digest key = root.With("generate")
                   .WithAll(prompt)
                   .WithNumbers(max_tokens, request.min_tokens, sampling.repetition_penalty,
                                sampling.frequency_penalty, sampling.presence_penalty, request.ignore_eos,
                                request.want_logits, request.chat.has_value(), request.single_tool_call,
                                request.end_ids.has_value())
                   .WithAll(std::span(request.allowed_ids))
                   .WithAll(std::span(request.stop_ids));
  if (grammar) key = key.WithNumbers(grammar->high, grammar->low);
  if (request.end_ids) key = key.WithAll(std::span(*request.end_ids));
  if (request.chat && (request.single_tool_call || !stops.empty())) {
    // These decide what counts as a call or as content, and so where such a reply ends.
    key = key.WithNumbers(static_cast<int>(reply.opening), reply.continued, reply.constrained);
    key = key.With(request.chat->forced_tool.value_or(""));
    for (const std::string& tool : request.chat->tools) key = key.With(tool);
  }
  for (const auto& [id, bias] : request.logit_bias) key = key.WithNumbers(id, bias);
  if (!greedy)
    key = key.WithNumbers(sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p, seed);
  for (const std::string& stop : stops) key = key.With(stop);
  return key;
}

}  // namespace ballast
