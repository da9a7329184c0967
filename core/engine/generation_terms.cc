#include "core/engine/generation_terms.h"

#include <algorithm>
#include <random>
#include <ranges>

#include "core/base/utf8.h"
#include "core/chat/reply_parser.h"
#include "core/plan/footprint.h"

namespace ballast {
namespace {

constexpr size_t kMostStops = 32;
constexpr size_t kLongestStop = 256;
constexpr int64_t kWireIdBytes = 8;
constexpr int64_t kMostLogprobs = 20;
constexpr int64_t kLogprobBytes = 48;
// Left free by a request that takes all that fits, for the runtime's charge to grow into.
constexpr int64_t kOpenEndedMargin = 4 * kMiB;
// Such a request goes to disk only if it would get fewer tokens than this in memory.
constexpr int64_t kLeastOpenEndedTokens = 256;

std::vector<std::string> ReadStops(const GenerateRequest& request, const Model& model) {
  if (request.stops.empty()) return model.defaults().stops;
  TokenizerOf(model);
  if (request.stops.size() > kMostStops)
    FailArgument("there are {} stop strings; the most is {}", request.stops.size(), kMostStops);
  for (const std::string& stop : request.stops) {
    if (stop.empty() || stop.size() > kLongestStop || ValidUtf8Prefix(stop) != stop.size()) {
      FailArgument("stop string {} is not UTF-8 of 1 to {} bytes", Quoted(stop), kLongestStop);
    }
  }
  return request.stops;
}

// The largest number up to `most` that `fits`, or 0.
int64_t Largest(int64_t most, const std::function<bool(int64_t)>& fits) {
  const auto numbers = std::views::iota(int64_t{1}, most + 1);
  return static_cast<int64_t>(std::ranges::partition_point(numbers, fits) - numbers.begin());
}

}  // namespace

bool AppendPrompt(const GenerateRequest& request, const Model& model, TokenIds& history) {
  const int64_t limit = model.context() - std::ssize(history);
  std::pmr::memory_resource* heap = history.get_allocator().resource();
  std::optional<TokenIds> own;
  bool in_reasoning = false;
  if (request.chat) {
    if (request.conversation)
      FailArgument(
          "a chat has all its messages, and the prefix cache spares their work, so it takes no conversation");
    const Tokenizer& tokenizer = TokenizerOf(model);
    const std::pmr::string text = model.blueprint().chat.Render(*request.chat, heap);
    in_reasoning = !request.chat->forced_tool && ReplyParser::EndsInReasoning(text);
    own = tokenizer.Encode(text, limit, false, heap);  // The template writes the special tokens.
  } else if (request.text) {
    // The special tokens that open a text belong at the start of a conversation only.
    own = TokenizerOf(model).Encode(*request.text, limit, history.empty(), heap);
  } else if (std::ssize(request.ids) <= limit) {
    own.emplace(request.ids.begin(), request.ids.end(), heap);
  }
  if (!own) {
    FailArgument("the prompt{}{} is longer than the context of model {}, which is {} tokens; shorten it",
                 request.text || request.chat ? "" : Format(" of {} tokens", request.ids.size()),
                 history.empty() ? "" : Format(", after the conversation's {} tokens,", history.size()),
                 Quoted(model.name()), model.context());
  }
  CheckIds(*own, model.plan().vocabulary, "token id", "the vocabulary");
  history.insert(history.end(), own->begin(), own->end());
  if (history.empty()) FailArgument("the prompt is empty");
  return in_reasoning;
}

GenerationTerms::GenerationTerms(const GenerateRequest& request, const Model& model, int64_t tokens)
    : prompt_tokens(tokens),
      seed(request.seed ? *request.seed : std::random_device()()),
      stops(ReadStops(request, model)) {
  const GenerationDefaults& defaults = model.defaults();
  sampling = {.temperature = request.temperature.value_or(defaults.sampling.temperature),
              .top_k = request.top_k.value_or(defaults.sampling.top_k),
              .top_p = request.top_p.value_or(defaults.sampling.top_p),
              .min_p = request.min_p.value_or(defaults.sampling.min_p),
              .repetition_penalty = request.repetition_penalty.value_or(defaults.sampling.repetition_penalty),
              .frequency_penalty = request.frequency_penalty.value_or(0),
              .presence_penalty = request.presence_penalty.value_or(0)};
  sampling.Check();
  for (const auto& [id, bias] : request.logit_bias) {
    if (id < 0 || id >= model.plan().vocabulary || !(std::abs(bias) <= 100))
      FailArgument("logit_bias gives token {} a bias of {}, but tokens are 0 to {} and biases -100 to 100",
                   id, bias, model.plan().vocabulary - 1);
  }
  if (const int64_t count = request.logprobs.value_or(0); count < 0 || count > kMostLogprobs)
    FailArgument("{} of the likeliest tokens are asked for, but logprobs has 0 to {}", count, kMostLogprobs);
  max_tokens = request.max_tokens.value_or(defaults.max_tokens.value_or(model.context()));
  if (max_tokens < 0) FailArgument("max_tokens is {}, but it must be 0 or more", max_tokens);
  // The last token is never read back, so a prompt that fills the context still gets one.
  if (const int64_t left = std::max<int64_t>(model.context() - prompt_tokens, 1); max_tokens > left) {
    max_tokens = left;
    at_max_tokens = FinishReason::kContext;
  }
}

GenerationNeed::GenerationNeed(const JobServices& services, const Model& model,
                               const GenerateRequest& request, int64_t prompt_tokens, int64_t max_tokens) {
  const StateShape shape = model.state_shape();
  const int64_t tokens = prompt_tokens + max_tokens;
  step = services.batcher.RoomFor(model, {std::min(prompt_tokens, kStepTokens), 1, tokens});
  blocks = shape.PeakBlocks(tokens, kStepTokens);
  // Logits have a fourth copy, for the cache.
  const int64_t each =
      kWireIdBytes + kTextBytesPerToken + (request.logprobs ? (*request.logprobs + 2) * kLogprobBytes : 0);
  const int64_t sent = (request.stream ? 0 : max_tokens * each) +
                       (request.want_logits ? model.plan().vocabulary * 6 : 0) +
                       (request.want_prompt_ids ? prompt_tokens * kWireIdBytes : 0);
  own = SequenceBytes(shape, tokens, request.conversation.has_value()) + kReplyCopies * sent;
}

void GenerationTerms::FitToBudget(const JobServices& services, const Model& model,
                                  const GenerateRequest& request, int64_t held) {
  const StateShape shape = model.state_shape();
  const int64_t host_room = services.registry.RoomFor(model, kHost) - held;
  const int64_t room = shape.home() == kHost ? host_room : services.registry.RoomFor(model, shape.home());
  // What it needs on the host apart from its state, and on its model's device with and without that.
  struct Bytes {
    int64_t host, stateless, resident, spilling;
  };
  const auto bytes = [&](int64_t new_tokens) {
    const GenerationNeed need(services, model, request, prompt_tokens, new_tokens);
    const int64_t host = need.step.at(kHost) + need.own;
    const int64_t stateless = shape.home() == kHost ? host : need.step.at(shape.home());
    const auto with = [&](int64_t blocks) {
      return stateless + SaturatingMul(std::max<int64_t>(blocks, 0), shape.block_charge());
    };
    return Bytes{host, stateless, with(need.blocks),
                 with(need.blocks - services.pool.MostSpilled(shape, host_room - host))};
  };

  if (!request.max_tokens) {
    const int64_t open_room = room - kOpenEndedMargin;
    const int64_t open_host = host_room - kOpenEndedMargin;
    const int64_t least_host = bytes(0).host;
    // Its reply is reserved whole, so that may take only a part of the room. So may a GPU's copy of one
    // layer's state, which weights would have to stream around.
    const int64_t least_step = bytes(0).stateless;
    const int64_t in_memory = Largest(max_tokens, [&](int64_t tokens) {
      const Bytes need = bytes(tokens);
      return need.resident <= open_room && need.host <= open_host &&
             need.host - least_host <= open_host / 16 && need.stateless - least_step <= open_room / 16;
    });
    const int64_t spilling = Largest(std::min(max_tokens, kLeastOpenEndedTokens), [&](int64_t tokens) {
      const Bytes need = bytes(tokens);
      return need.spilling <= open_room && need.host <= open_host;
    });
    if (const int64_t most = std::max({in_memory, spilling, int64_t{1}}); most < max_tokens) {
      max_tokens = most;
      at_max_tokens = FinishReason::kMemory;
    }
  }

  const Bytes need = bytes(max_tokens);
  if (need.spilling <= room && need.host <= host_room) return;
  const std::string what = Format("a prompt of {} tokens and {} new ones on model {}", prompt_tokens,
                                  max_tokens, Quoted(model.name()));
  constexpr std::string_view kAdvice = "shorten the prompt, lower max_tokens, or ";
  if (need.spilling <= room) services.memory.Refuse(false, what, need.host, host_room, kAdvice);
  services.memory.Refuse(
      false, what, need.spilling, room,
      need.stateless <= room ? "shorten the prompt, lower max_tokens, raise --disk, or " : kAdvice,
      shape.home());
}

std::optional<Digest> GenerationTerms::ResultKey(const Digest& root, const GenerateRequest& request,
                                                 std::span<const TokenId> prompt) const {
  const bool greedy = sampling.temperature == 0 || max_tokens == 0;
  if (request.conversation || request.logprobs || (!greedy && !request.seed) ||
      (max_tokens == 0 && !request.want_logits))
    return std::nullopt;
  Digest key = root.With("generate")
                   .WithAll(prompt)
                   .WithNumbers(max_tokens, sampling.repetition_penalty, sampling.frequency_penalty,
                                sampling.presence_penalty, request.ignore_eos, request.want_logits,
                                request.chat.has_value());
  for (const auto& [id, bias] : request.logit_bias) key = key.WithNumbers(id, bias);
  if (!greedy)
    key = key.WithNumbers(sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p, seed);
  for (const std::string& stop : stops) key = key.With(stop);
  return key;
}

}  // namespace ballast
