#include "server/api/triton/triton_infer.h"

#include <algorithm>
#include <utility>

#include "server/api/triton/triton_parameters.h"
#include "server/api/triton/triton_program.h"
#include "server/api/triton/triton_tensors.h"
#include "server/api/triton/triton_timeout.h"
#include "server/grpc/status.h"

namespace ballast {
namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;

constexpr size_t kLongestId = 1024;  // Every reply repeats it.

std::string_view NameOf(FinishReason reason) {
  switch (reason) {
    case FinishReason::kEos:
    case FinishReason::kToolCalls:
      return "eos";
    case FinishReason::kStop:
      return "stop";
    case FinishReason::kLength:
      return "length";
    case FinishReason::kContext:
      break;
  }
  return "context";
}

inference::InferParameter& Parameter(ModelInferResponse& reply, const char* name) {
  return (*reply.mutable_parameters())[name];
}

// What every reply to one request has in common.
struct Replier {
  bool Wants(std::string_view output) const { return std::ranges::count(outputs, output) > 0; }

  std::shared_ptr<Caller> caller() const { return WithDeadline(channel.exchange, deadline); }

  void Send(ModelInferResponse reply, const std::string& version, int64_t prompt_tokens,
            int64_t cached_tokens, bool last) const {
    Parameter(reply, "prompt_tokens").set_int64_param(prompt_tokens);
    Parameter(reply, "cached_tokens").set_int64_param(cached_tokens);
    Send(std::move(reply), version, last);
  }

  void Send(ModelInferResponse reply, const std::string& version, bool last) const {
    reply.set_model_name(model);
    reply.set_model_version(version);
    reply.set_id(id);
    channel.send(std::move(reply), last);
  }

  InferChannel channel;
  std::string model;
  std::string id;
  std::optional<Clock::time_point> deadline;
  std::vector<std::string_view> outputs;
};

void SendPiece(const Replier& replier, GeneratedPiece piece, bool echo) {
  replier.channel.exchange->CountTokens(piece);
  if (echo) piece.ids.insert(piece.ids.begin(), piece.prompt_ids.begin(), piece.prompt_ids.end());
  ModelInferResponse reply;
  for (const std::string_view name : replier.outputs) {
    if (name == "text_output") AddOutput(reply, name, piece.text.value_or(""));
    if (name == "output_ids") AddOutput(reply, name, {1, std::ssize(piece.ids)}, piece.ids);
    if (name == "logits" && !piece.logits.empty())
      AddOutput(reply, name, {1, std::ssize(piece.logits)}, piece.logits);
    if (name == "token_ids" && !piece.prompt_ids.empty())
      AddOutput(reply, name, {1, piece.prompt_tokens}, piece.prompt_ids);
  }
  if (piece.finish) Parameter(reply, "finish_reason").set_string_param(NameOf(*piece.finish));
  replier.Send(std::move(reply), piece.version, piece.prompt_tokens, piece.cached_tokens,
               piece.finish.has_value());
}

void InferGeneration(Engine& engine, const ModelInferRequest& in, const InputTensors& inputs,
                     const Replier& replier) {
  GenerateRequest request{.model = {in.model_name(), in.model_version()},
                          .ids = inputs.Integers("input_ids"),
                          .conversation = ReadTurn(in),
                          .stream = inputs.Flag("stream").value_or(true) && replier.channel.streams,
                          .echo = !inputs.Flag("exclude_input_in_output").value_or(true),
                          .want_logits = replier.Wants("logits")};
  if (inputs.Has("text_input")) request.text = std::move(inputs.Strings("text_input")[0]);
  ApplyGenerationParameters(
      in, inputs.Has("sampling_parameters") ? inputs.Strings("sampling_parameters")[0] : "", request);
  request.keeps_pieces = request.stream && replier.channel.keeps_pieces;
  const bool echo = request.echo;
  request.want_prompt_ids = echo || replier.Wants("token_ids");
  // Tokens that nobody is to see are not made, unless a conversation is told to have them.
  if (!replier.Wants("text_output") && !replier.Wants("output_ids") &&
      !(request.conversation && request.max_tokens))
    request.max_tokens = request.max_tokens.value_or(0) < kNoTokenLimit ? request.max_tokens : 0;
  engine.Generate(std::move(request), replier.caller(),
                  [replier, echo](GeneratedPiece piece) { SendPiece(replier, std::move(piece), echo); });
}

// One for each token.
std::vector<float> LogitsOfLabel(const Embeddings& result, int64_t label) {
  std::vector<float> logits(result.count * result.longest);
  for (int64_t i = 0; i < std::ssize(logits); ++i)
    logits[i] = result.token_logits[i * result.token_labels + label];
  return logits;
}

void SendEmbeddings(const Replier& replier, const Embeddings& result) {
  replier.channel.exchange->CountRows(result.count);
  ModelInferResponse reply;
  for (const std::string_view name : replier.outputs) {
    if (name == "embedding") AddOutput(reply, name, {result.count, result.width}, result.vectors);
    if (name == "logits" && result.token_labels == 0)
      AddOutput(reply, name, {result.count, std::ssize(result.labels)}, result.logits);
    if (name == "logits" && result.token_labels > 0)
      AddOutput(reply, name, {result.count, result.longest, result.token_labels}, result.token_logits);
    if (name == "start_logits")
      AddOutput(reply, name, {result.count, result.longest}, LogitsOfLabel(result, 0));
    if (name == "end_logits")
      AddOutput(reply, name, {result.count, result.longest}, LogitsOfLabel(result, 1));
    if (name == "last_hidden_state")
      AddOutput(reply, name, {result.count, result.longest, result.hidden}, result.hidden_states);
    if (name == "token_ids") AddOutput(reply, name, {result.count, result.longest}, result.ids);
  }
  replier.Send(std::move(reply), result.version, result.tokens, result.cached_tokens, true);
}

void InferEmbedding(Engine& engine, const ModelInferRequest& in, const InputTensors& inputs, Task task,
                    const Replier& replier) {
  EmbedRequest request{.model = {in.model_name(), in.model_version()},
                       .texts = inputs.Strings("text_input"),
                       .text_pairs = inputs.Strings("text_pair"),
                       .ids = inputs.Integers("input_ids"),
                       .attention_mask = inputs.Integers("attention_mask"),
                       .token_types = inputs.Integers("token_type_ids"),
                       .want_hidden_states = replier.Wants("last_hidden_state"),
                       .want_token_logits = ScoresTokens(task),
                       .want_ids = replier.Wants("token_ids")};
  for (const std::string_view name : {"attention_mask", "token_type_ids"}) {
    if (inputs.Has(name) &&
        (!inputs.Has("input_ids") || inputs.ShapeOf(name) != inputs.ShapeOf("input_ids"))) {
      FailArgument("input '{}' needs 'input_ids' of the same shape", name);
    }
  }
  if (inputs.Has("input_ids"))
    request.lengths.assign(inputs.ShapeOf("input_ids")[0], inputs.ShapeOf("input_ids")[1]);
  ApplyEncodingParameters(in, request);
  engine.Embed(std::move(request), replier.caller(),
               [replier](const Embeddings& result) { SendEmbeddings(replier, result); });
}

void RunProgram(Engine& engine, ModelInferRequest& in, const Replier& replier) {
  engine.Infer(TakeProgramRequest(in), replier.caller(), [replier](Inference result) {
    replier.channel.exchange->CountRows(result.rows);
    ModelInferResponse reply;
    for (TensorData& output : result.outputs) AddOutput(reply, std::move(output));
    replier.Send(std::move(reply), result.version, true);
  });
}

void Dispatch(Engine& engine, ModelInferRequest& in, const ModelDetails& model, Replier replier) {
  if (model.kind != ModelKind::kGenerator && ReadTurn(in))
    FailArgument("model {} is {}, and has no conversations; leave out 'sequence_id'", Quoted(in.model_name()),
                 Describe(model.kind));
  if (model.kind == ModelKind::kProgram) {
    RunProgram(engine, in, replier);
    return;
  }
  replier.outputs = ChooseOutputs(in, model);
  const InputTensors inputs(in, model);
  if (model.kind == ModelKind::kGenerator) {
    InferGeneration(engine, in, inputs, replier);
  } else {
    InferEmbedding(engine, in, inputs, model.listing.task.value_or(Task::kEmbed), replier);
  }
}

std::unique_ptr<google::protobuf::Message> ErrorReply(const std::string& id, const Error& error) {
  auto reply = std::make_unique<inference::ModelStreamInferResponse>();
  reply->set_error_message(Format("{}: {}", StatusName(error), ToStatus(error).error_message()));
  reply->mutable_infer_response()->set_id(id);
  Parameter(*reply->mutable_infer_response(), "triton_final_response").set_bool_param(true);
  return reply;
}

}  // namespace

void ReplyToErrorsInStream(const google::protobuf::Message& request, Exchange& exchange) {
  const std::string& id = static_cast<const ModelInferRequest&>(request).id();
  if (id.size() <= kLongestId)
    exchange.ReplyToErrors([id](const Error& error) { return ErrorReply(id, error); });
}

InferChannel UnaryChannel(const ExchangePtr& exchange) {
  return {.exchange = exchange,
          .send = [exchange](const ModelInferResponse& reply, bool /*last*/) { exchange->Send(reply); }};
}

InferChannel StreamChannel(const ExchangePtr& exchange) {
  const auto send = [exchange](ModelInferResponse reply, bool last) {
    Parameter(reply, "triton_final_response").set_bool_param(last);
    inference::ModelStreamInferResponse wrapper;
    *wrapper.mutable_infer_response() = std::move(reply);
    exchange->Send(wrapper);
  };
  return {.exchange = exchange, .send = send, .streams = true};
}

void Infer(Engine& engine, std::shared_ptr<ModelInferRequest> request, InferChannel channel) {
  const std::shared_ptr<AdmittedRequest> exchange = channel.exchange;
  if (request->id().size() > kLongestId) FailArgument("the request's id is longer than {} bytes", kLongestId);
  exchange->Enqueue(request->model_name());

  // What the tensors mean depends on the kind of model.
  ModelRef name{request->model_name(), request->model_version()};
  const auto model = std::make_shared<ModelDetails>();
  std::optional<Clock::time_point> deadline;
  if (const std::optional<Clock::duration> timeout = ReadTimeout(*request))
    deadline = Clock::now() + *timeout;
  auto dispatch = [&engine, channel = std::move(channel), model, deadline,
                   request = std::move(request)](const std::optional<Error>& error) {
    if (error) throw Error(*error);
    Dispatch(engine, *request, *model, {channel, request->model_name(), request->id(), deadline});
  };
  engine.Show(std::move(name), WithDeadline(exchange->Then(std::move(dispatch)), deadline),
              [model](ModelDetails details) { *model = std::move(details); });
}

}  // namespace ballast
