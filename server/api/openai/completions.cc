#include "core/scheduler/joint_caller.h"
#include "server/api/openai/completion_request.h"
#include "server/api/openai/completion_writer.h"
#include "server/api/openai/openai.h"

namespace ballast {
namespace {

constexpr int64_t kMostChoices = 128;
constexpr int64_t kDefaultTextTokens = 16;  // As OpenAI's.

// Each choice is a request of its own. `prompts` is null for a chat.
void Complete(Engine& engine, const Field& body, GenerateRequest request, const Prompts* prompts,
              const HttpExchangePtr& exchange) {
  const int64_t each = body["n"].Integer().value_or(1);
  const auto count = static_cast<int64_t>(prompts == nullptr ? 1 : prompts->size());
  if (each < 1 || each > kMostChoices / count)
    FailArgument("'n' is {} for {} prompts, but there may be 1 to {} choices in all", each, count,
                 kMostChoices);
  const int64_t choices = each * count;
  if (choices > 1) {
    const size_t listed = request.allowed_ids.size() + request.stop_ids.size() +
                          (request.end_ids ? request.end_ids->size() : 0);
    const auto copied = static_cast<int64_t>(64 * request.logit_bias.size() + sizeof(int32_t) * listed);
    exchange->Cover(each * exchange->body_bytes + choices * (16 * kKiB + copied), "has so many choices");
  }
  const auto writer = std::make_shared<CompletionWriter>(CompletionWriter::Form{
      request.model.name, prompts == nullptr, request.stream,
      body["stream_options"]["include_usage"].BoolOr(false), request.logprobs.has_value(), choices, each});
  if (request.stream) exchange->SendEvents();
  exchange->CountRows(count);
  request.keeps_pieces = true;  // Until the connection's thread has written them.

  // One object waits for every choice, since any may yet fail.
  const auto waiting = std::make_shared<std::vector<GeneratedPiece>>(request.stream ? 0 : choices);
  const auto caller = std::make_shared<JointCaller>(exchange, choices, [exchange, writer, waiting] {
    exchange->Post([writer, waiting](const BodySink& write) {
      for (int64_t index = 0; index < std::ssize(*waiting); ++index)
        writer->Add(index, (*waiting)[index], write);
      writer->Finish(write);
    });
  });
  const auto submit = [&](int64_t index, GenerateRequest own) {
    if (own.seed) *own.seed += index % each;
    if (prompts != nullptr)
      prompts->ids.empty() ? void(own.text = prompts->texts[index / each])
                           : void(own.ids = prompts->ids[index / each]);
    const auto send = [exchange, writer, waiting, index, model = own.model.name](GeneratedPiece piece) {
      if (!piece.text) FailNoTokenizer(model);
      exchange->CountTokens(piece);
      if (!waiting->empty()) {
        (*waiting)[index] = std::move(piece);
        return;
      }
      exchange->Post([writer, index, piece = std::move(piece)](const BodySink& write) {
        writer->Add(index, piece, write);
      });
    };
    engine.Generate(std::move(own), caller, send);
  };
  for (int64_t index = 0; index + 1 < choices; ++index) submit(index, request);
  submit(choices - 1, std::move(request));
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
  Complete(engine, body, std::move(request), nullptr, exchange);
}

void CompleteText(Engine& engine, const Field& body, const HttpExchangePtr& exchange) {
  exchange->Enqueue(body["model"].String());
  GenerateRequest request = ReadGeneration(body, RequestKind::kTextCompletion);
  // An explicit null asks for no limit, as does an n_predict of -1.
  if (!request.max_tokens && !request.max_length && !body.json().contains("max_tokens") &&
      !body["n_predict"].present())
    request.max_tokens = kDefaultTextTokens;
  request.logprobs = body["logprobs"].Integer();
  const Prompts prompts(body["prompt"]);
  Complete(engine, body, std::move(request), &prompts, exchange);
}

}  // namespace ballast
