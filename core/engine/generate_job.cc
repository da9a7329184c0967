#include <algorithm>
#include <random>
#include <ranges>

#include "core/base/utf8.h"
#include "core/engine/generation.h"
#include "core/engine/jobs.h"

namespace ballast {
namespace {

constexpr size_t kMostStops = 32;
constexpr size_t kLongestStop = 256;

// Left free by a request that takes all that fits, for the runtime's charge to grow into.
constexpr int64_t kOpenEndedMargin = 4 * kMiB;

TokenIds ReadPrompt(const GenerateRequest& request, const Model& model, MeteredResource& heap) {
  std::optional<TokenIds> prompt;
  if (request.text) {
    prompt = TokenizerOf(model).Encode(*request.text, model.context(), &heap);
  } else if (std::ssize(request.ids) <= model.context()) {
    prompt.emplace(request.ids.begin(), request.ids.end(), &heap);
  }
  if (!prompt) {
    FailArgument("the prompt{} is longer than the context of model {}, which is {} tokens; shorten it",
                 request.text ? "" : Format(" of {} tokens", request.ids.size()), Quoted(model.name()),
                 model.context());
  }
  if (prompt->empty()) FailArgument("the prompt is empty");
  CheckIds(*prompt, model.plan().vocabulary, "token id", "the vocabulary");
  return std::move(*prompt);
}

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

Generation::Terms ReadTerms(const GenerateRequest& request, const Model& model, int64_t prompt_tokens) {
  const GenerationDefaults& defaults = model.defaults();
  Generation::Terms terms{
      .sampling = {.temperature = request.temperature.value_or(defaults.sampling.temperature),
                   .top_k = request.top_k.value_or(defaults.sampling.top_k),
                   .top_p = request.top_p.value_or(defaults.sampling.top_p),
                   .min_p = request.min_p.value_or(defaults.sampling.min_p),
                   .repetition_penalty =
                       request.repetition_penalty.value_or(defaults.sampling.repetition_penalty)},
      .seed = request.seed ? *request.seed : std::random_device()(),
      .max_tokens = request.max_tokens.value_or(defaults.max_tokens.value_or(model.context())),
      .stops = ReadStops(request, model)};
  terms.sampling.Check();
  if (terms.max_tokens < 0) FailArgument("max_tokens is {}, but it must be 0 or more", terms.max_tokens);
  // The last token is never read back, so a prompt that fills the context still gets one.
  if (const int64_t left = std::max<int64_t>(model.context() - prompt_tokens, 1); terms.max_tokens > left) {
    terms.max_tokens = left;
    terms.at_max_tokens = FinishReason::kContext;
  }
  return terms;
}

class GenerateJob final : public Job {
 public:
  GenerateJob(const JobServices& services, GenerateRequest request, Caller& caller,
              std::function<void(GeneratedPiece)> send)
      : services_(services), request_(std::move(request)), caller_(caller), send_(std::move(send)) {}

  bool Start(bool its_turn) override {
    const Lease model = AcquireVersion(services_.registry, request_.model);
    if (!model->plan().generates()) {
      FailArgument("model {} is an encoder: it embeds, and does not generate", Quoted(model->name()));
    }
    MeteredResource heap(services_.memory.Reserve(Purpose::kRequests, Tenure::kRequest, 0));
    const TokenIds prompt = ReadPrompt(request_, *model, heap);
    Generation::Terms terms = ReadTerms(request_, *model, std::ssize(prompt));
    FitToBudget(*model, std::ssize(prompt), services_.registry.RoomFor(*model) - heap.bytes(), terms);
    if (!its_turn) return false;
    generation_ = std::make_unique<Generation>(services_, model, request_, prompt, std::move(terms));
    caller_.HoldReply(generation_->reply_charge());
    return true;
  }

  Progress Step() override {
    std::optional<GeneratedPiece> piece = generation_->Step();
    if (!piece) return Progress::kMore;
    const bool last = piece->finish.has_value();
    send_(std::move(*piece));
    return last ? Progress::kDone : Progress::kMore;
  }

 private:
  // Refuses a request that can never fit, or shortens one that named no length.
  void FitToBudget(const Model& model, int64_t prompt_tokens, int64_t room, Generation::Terms& terms) const {
    const auto need = [&](int64_t max_tokens) {
      return Generation::Need(services_, model, request_, prompt_tokens, max_tokens).total();
    };
    if (!request_.max_tokens && need(terms.max_tokens) > room - kOpenEndedMargin) {
      const auto lengths = std::views::iota(int64_t{1}, terms.max_tokens + 1);
      const auto too_long = std::ranges::partition_point(
          lengths, [&](int64_t length) { return need(length) <= room - kOpenEndedMargin; });
      terms.max_tokens = std::max<int64_t>(too_long - lengths.begin(), 1);
      terms.at_max_tokens = FinishReason::kMemory;
    }
    if (need(terms.max_tokens) <= room) return;
    services_.memory.Refuse(false,
                            Format("a prompt of {} tokens and {} new ones on model {}", prompt_tokens,
                                   terms.max_tokens, Quoted(model.name())),
                            need(terms.max_tokens), room, "shorten the prompt, lower max_tokens, or ");
  }

  JobServices services_;
  GenerateRequest request_;
  Caller& caller_;
  std::function<void(GeneratedPiece)> send_;
  std::unique_ptr<Generation> generation_;
};

}  // namespace

std::unique_ptr<Job> MakeGenerateJob(const JobServices& services, GenerateRequest request, Caller& caller,
                                     std::function<void(GeneratedPiece)> send) {
  return std::make_unique<GenerateJob>(services, std::move(request), caller, std::move(send));
}

}  // namespace ballast
