#include "core/scheduler/joint_caller.h"
#include "server/api/openai/completion_request.h"
#include "server/api/openai/completion_writer.h"
#include "server/api/openai/openai.h"

namespace ballast {
namespace {

constexpr int64_t kMostChoices = 128;
constexpr int64_t kDefaultTextTokens = 16;  // As OpenAI's.

// Each choice is a request of its own. A chat has no `prompts`.
void SubmitChoices(Engine& engine, const CompletionWriter::Form& form, GenerateRequest request,
                   Prompts prompts, const HttpExchangePtr& exchange) {
  const auto writer = std::make_shared<CompletionWriter>(form);
  // One object waits for every choice, since any may yet fail.
  const auto waiting = std::make_shared<std::vector<GeneratedPiece>>(form.stream ? 0 : form.choices);
  const auto caller = std::make_shared<JointCaller>(exchange, form.choices, [exchange, writer, waiting] {
    for (int64_t index = 0; index < std::ssize(*waiting); ++index)
      exchange->Post([writer, waiting, index](ReplyText& text) {
        writer->Add(index, (*waiting)[index], std::nullopt, text);
      });
    exchange->Post(
        [writer, timings = exchange->timings()](ReplyText& text) { writer->Finish(timings, text); });
  });
  const int64_t each = form.choices_per_prompt;
  const auto submit = [&](int64_t index, GenerateRequest own) {
    if (own.seed) *own.seed += index % each;
    const auto prompt_from = [&](auto& list) {
      auto& prompt = list[index / each];
      return index % each == each - 1 ? std::exchange(prompt, {}) : prompt;
    };
    if (!prompts.texts.empty()) own.text = prompt_from(prompts.texts);
    if (!prompts.ids.empty()) own.ids = prompt_from(prompts.ids);
    const auto send = [exchange, writer, waiting, index, model = own.model.name](GeneratedPiece piece) {
      if (!piece.text) FailNoTokenizer(model);
      exchange->CountTokens(piece);
      if (!waiting->empty()) {
        (*waiting)[index] = std::move(piece);
        return;
      }
      const auto timings = piece.finish ? std::optional(exchange->timings()) : std::nullopt;
      exchange->Post([writer, index, timings, piece = std::move(piece)](ReplyText& text) {
        writer->Add(index, piece, timings, text);
      });
    };
    engine.Generate(std::move(own), caller, send);
  };
  for (int64_t index = 0; index + 1 < form.choices; ++index) submit(index, request);
  submit(form.choices - 1, std::move(request));
}

void Complete(Engine& engine, const Field& body, GenerateRequest request, Prompts prompts,
              const HttpExchangePtr& exchange) {
  const int64_t each = body["n"].Integer().value_or(1);
  const int64_t count = std::max<int64_t>(std::ssize(prompts), 1);
  if (each < 1 || each > kMostChoices / count)
    FailArgument("'n' is {} for {} prompts, but there may be 1 to {} choices in all", each, count,
                 kMostChoices);
  const CompletionWriter::Form form{.model = request.model.name,
                                    .chat = request.chat.has_value(),
                                    .stream = request.stream,
                                    .usage_event = body["stream_options"]["include_usage"].BoolOr(false),
                                    .logprobs = request.logprobs.has_value(),
                                    .choices = each * count,
                                    .choices_per_prompt = each};
  if (request.stream) exchange->SendEvents();
  exchange->CountRows(count);
  request.keeps_pieces = true;  // Until the port's thread has written them.
  if (form.choices == 1) {
    SubmitChoices(engine, form, std::move(request), std::move(prompts), exchange);
    return;
  }
  const size_t listed =
      request.allowed_ids.size() + request.stop_ids.size() + (request.end_ids ? request.end_ids->size() : 0);
  const auto copied = static_cast<int64_t>(64 * request.logit_bias.size() + sizeof(int32_t) * listed);
  exchange->Defer(
      {each * exchange->body_cost().kept + form.choices * (16 * kKiB + copied), "has so many choices",
       [&engine, form, request = std::move(request), prompts = std::move(prompts), exchange]() mutable {
         SubmitChoices(engine, form, std::move(request), std::move(prompts), exchange);
       }});
}

}  // namespace

void CompleteChat(Engine& engine, const Field& body, const HttpExchangePtr& exchange) {
  exchange->Enqueue(body["model"].String());
  GenerateRequest request = ReadGeneration(body, RequestKind::kChatCompletion);
  request.chat = ReadChat(body);
  request.single_tool_call = !body["parallel_tool_calls"].BoolOr(true);
  const std::optional<int64_t> likeliest = body["top_logprobs"].Integer();
  if (body["logprobs"].BoolOr(false)) request.logprobs = likeliest.value_or(0);
  if (!request.logprobs && likeliest.value_or(0) != 0)
    body["top_logprobs"].Refuse("but 'logprobs' is not true");
  Complete(engine, body, std::move(request), {}, exchange);
}

void CompleteText(Engine& engine, const Field& body, const HttpExchangePtr& exchange) {
  exchange->Enqueue(body["model"].String());
  GenerateRequest request = ReadGeneration(body, RequestKind::kTextCompletion);
  // An explicit null asks for no limit, as does -1.
  if (!request.max_tokens && !request.max_length && !body.json().contains("max_tokens") &&
      !body["n_predict"].present()) {
    request.max_tokens = kDefaultTextTokens;
    request.implied_limit = true;
  }
  request.logprobs = body["logprobs"].Integer();
  request.echo = body["echo"].BoolOr(false);
  if (request.echo) request.prompt_logprobs = request.logprobs;
  Complete(engine, body, std::move(request), Prompts(body["prompt"]), exchange);
}

}  // namespace ballast
