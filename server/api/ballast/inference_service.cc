#include <ballast/v1/ballast.pb.h>

#include <algorithm>

#include "core/base/utf8.h"
#include "core/chat/call_id.h"
#include "server/api/ballast/engine_methods.h"
#include "server/api/ballast/request_reports.h"
#include "server/api/scores.h"

namespace ballast {
namespace {

v1::FinishReason ToProto(FinishReason reason) {
  switch (reason) {
    case FinishReason::kEos:
      return v1::FINISH_REASON_EOS;
    case FinishReason::kStop:
      return v1::FINISH_REASON_STOP;
    case FinishReason::kLength:
      return v1::FINISH_REASON_LENGTH;
    case FinishReason::kContext:
      return v1::FINISH_REASON_CONTEXT;
    case FinishReason::kToolCalls:
      break;
  }
  return v1::FINISH_REASON_TOOL_CALLS;
}

Chat TakeChat(v1::Chat& in) {
  Chat chat{.tools = Taken(in.mutable_tools()),
            .forced_tool = If(in.has_forced_tool(), in.forced_tool()),
            .variables = std::move(*in.mutable_template_kwargs()),
            .add_generation_prompt = !in.omit_generation_prompt(),
            .continue_final_message = in.continue_final_message()};
  chat.messages.reserve(in.messages_size());
  for (v1::ChatMessage& given : *in.mutable_messages()) {
    ChatMessage& message = chat.messages.emplace_back(
        ChatMessage{given.role(), std::move(*given.mutable_content()), given.name(),
                    std::move(*given.mutable_reasoning()), given.tool_call_id()});
    for (v1::ToolCall& call : *given.mutable_tool_calls())
      message.tool_calls.push_back({call.id(), call.name(), std::move(*call.mutable_arguments())});
  }
  return chat;
}

std::optional<Constraint> TakeConstraint(v1::GenerateRequest& in) {
  using Kind = Constraint::Kind;
  if (in.json_object()) return Constraint{Kind::kJsonObject};
  if (in.has_json_schema()) return Constraint{Kind::kSchema, std::move(*in.mutable_json_schema())};
  if (in.has_regex()) return Constraint{Kind::kRegex, std::move(*in.mutable_regex())};
  if (in.has_choices()) return Constraint{Kind::kChoice, "", Taken(in.mutable_choices()->mutable_texts())};
  return std::nullopt;
}

void Fill(const TokenLogprob& token, v1::TokenLogprob& out) {
  out.set_id(token.id);
  out.set_logprob(token.logprob);
  out.set_text(token.bytes);
}

v1::GenerateResponse ToProto(const GeneratedPiece& piece) {
  v1::GenerateResponse reply;
  if (piece.text) reply.set_text(*piece.text);
  reply.mutable_ids()->Assign(piece.ids.begin(), piece.ids.end());
  if (piece.finish) reply.set_finish_reason(ToProto(*piece.finish));
  reply.set_prompt_tokens(piece.prompt_tokens);
  reply.set_cached_tokens(piece.cached_tokens);
  reply.set_generated_tokens(piece.generated_tokens);
  reply.mutable_logits()->Assign(piece.logits.begin(), piece.logits.end());
  reply.mutable_prompt_ids()->Assign(piece.prompt_ids.begin(), piece.prompt_ids.end());
  if (piece.prompt_logprobs) {
    for (const PositionLogprobs& position : std::span(piece.prompt_logprobs->positions).subspan(1))
      reply.add_prompt_logprobs(position.chosen.logprob);
  }
  reply.set_reasoning(piece.reasoning);
  for (const CallDelta& delta : piece.call_deltas) {
    v1::ToolCallDelta& out = *reply.add_tool_call_deltas();
    out.set_index(delta.index);
    out.set_name(delta.name);
    out.set_arguments(delta.arguments);
  }
  for (const ToolCall& call : piece.tool_calls) {
    v1::ToolCall& out = *reply.add_tool_calls();
    out.set_id(CallIds().Of(0));  // The deltas have none that it must match.
    out.set_name(call.name);
    out.set_arguments(call.arguments);
  }
  for (const PositionLogprobs& position : piece.logprobs) {
    v1::PositionLogprobs& out = *reply.add_logprobs();
    Fill(position.chosen, *out.mutable_chosen());
    for (const TokenLogprob& token : position.likeliest) Fill(token, *out.add_likeliest());
  }
  return reply;
}

SamplingChoices SamplingOf(const v1::GenerateRequest& in) {
  return {.temperature = If(in.has_temperature(), in.temperature()),
          .top_k = If(in.has_top_k(), in.top_k()),
          .top_p = If(in.has_top_p(), in.top_p()),
          .min_p = If(in.has_min_p(), in.min_p()),
          .repetition_penalty = If(in.has_repetition_penalty(), in.repetition_penalty()),
          .frequency_penalty = If(in.has_frequency_penalty(), in.frequency_penalty()),
          .presence_penalty = If(in.has_presence_penalty(), in.presence_penalty())};
}

void Generate(Engine& engine, v1::GenerateRequest& in, const ExchangePtr& exchange) {
  exchange->Enqueue(in.model());
  GenerateRequest request{.model = {in.model()},
                          .ids = {in.tokens().ids().begin(), in.tokens().ids().end()},
                          .add_special_tokens = If(in.has_add_special_tokens(), in.add_special_tokens()),
                          .max_tokens = If(in.has_max_tokens(), in.max_tokens()),
                          .min_tokens = in.min_tokens(),
                          .sampling = SamplingOf(in),
                          .allowed_ids = {in.allowed_token_ids().begin(), in.allowed_token_ids().end()},
                          .constraint = TakeConstraint(in),
                          .seed = If(in.has_seed(), in.seed()),
                          .stops = Taken(in.mutable_stop()),
                          .stop_ids = {in.stop_token_ids().begin(), in.stop_token_ids().end()},
                          .ignore_eos = in.ignore_eos(),
                          .single_tool_call = in.chat().single_tool_call(),
                          .stream = true,
                          .want_logits = in.return_logits(),
                          .want_prompt_ids = in.return_prompt_ids(),
                          .logprobs = If(in.has_logprobs(), in.logprobs()),
                          .prompt_logprobs = If(in.return_prompt_logprobs(), int64_t{0})};
  for (const v1::LogitBias& bias : in.logit_bias()) request.logit_bias[bias.id()] = bias.bias();
  if (in.has_conversation())
    request.conversation = {in.conversation().id(), in.conversation().start(), in.conversation().end()};
  if (in.has_text()) request.text = std::move(*in.mutable_text());
  if (in.has_chat()) request.chat = TakeChat(*in.mutable_chat());
  engine.Generate(std::move(request), exchange, [exchange](const GeneratedPiece& piece) {
    exchange->CountTokens(piece);
    v1::GenerateResponse reply = ToProto(piece);
    if (piece.finish) *reply.mutable_timings() = TimingsMessage(exchange->timings());
    exchange->Send(reply);
  });
}

template <typename Request>
EmbedRequest TakeTexts(Request& in, const ExchangePtr& exchange) {
  exchange->Enqueue(in.model());
  return {.model = {in.model()},
          .texts = Taken(in.mutable_texts()),
          .prompt_name = If(in.has_prompt_name(), in.prompt_name()),
          .prompt = If(in.has_prompt(), in.prompt()),
          .truncate = If(in.has_truncate(), in.truncate())};
}

template <typename Response>
Response Counted(const Embeddings& result, Exchange& exchange) {
  exchange.CountRows(result.count);
  Response reply;
  reply.set_prompt_tokens(result.tokens);
  reply.set_cached_tokens(result.cached_tokens);
  *reply.mutable_timings() = TimingsMessage(exchange.timings());
  return reply;
}

void AssignRow(std::span<const float> all, int64_t index, int64_t width,
               google::protobuf::RepeatedField<float>& out) {
  out.Assign(all.begin() + index * width, all.begin() + (index + 1) * width);
}

void Embed(Engine& engine, v1::EmbedRequest& in, const ExchangePtr& exchange) {
  EmbedRequest request = TakeTexts(in, exchange);
  request.text_pairs = Taken(in.mutable_text_pairs());
  request.dimensions = If(in.has_dimensions(), in.dimensions());
  for (const v1::TokenIds& tokens : in.tokens()) {
    request.ids.insert(request.ids.end(), tokens.ids().begin(), tokens.ids().end());
    request.lengths.push_back(tokens.ids_size());
  }
  engine.Embed(std::move(request), exchange, [exchange](const Embeddings& result) {
    auto reply = Counted<v1::EmbedResponse>(result, *exchange);
    for (int64_t i = 0; i < result.count; ++i)
      AssignRow(result.vectors, i, result.width, *reply.add_embeddings()->mutable_values());
    exchange->Send(reply);
  });
}

void Rerank(Engine& engine, v1::RerankRequest& in, const ExchangePtr& exchange) {
  EmbedRequest request = TakeTexts(in, exchange);
  if (in.has_top_n() && in.top_n() < 1) FailArgument("top_n is {}, but it must be 1 or more", in.top_n());
  request.scores = EmbedRequest::Scores::kOfRelevance;
  request.query = std::move(*in.mutable_query());
  engine.Embed(std::move(request), exchange,
               [exchange, most = If(in.has_top_n(), in.top_n()),
                raw = If(in.has_raw_scores(), in.raw_scores())](Embeddings result) {
                 ChooseRelevance(raw, result);
                 auto reply = Counted<v1::RerankResponse>(result, *exchange);
                 for (const int64_t index : Ranking(result.scores, most)) {
                   v1::RankedText& ranked = *reply.add_results();
                   ranked.set_index(index);
                   ranked.set_relevance_score(result.scores[index]);
                 }
                 exchange->Send(reply);
               });
}

void Classify(Engine& engine, v1::ClassifyRequest& in, const ExchangePtr& exchange) {
  EmbedRequest request = TakeTexts(in, exchange);
  request.text_pairs = Taken(in.mutable_text_pairs());
  request.scores = EmbedRequest::Scores::kOfLabels;
  engine.Embed(std::move(request), exchange, [exchange](const Embeddings& result) {
    auto reply = Counted<v1::ClassifyResponse>(result, *exchange);
    reply.mutable_labels()->Assign(result.labels.begin(), result.labels.end());
    for (int64_t i = 0; i < result.count; ++i) {
      v1::Classification& out = *reply.add_results();
      AssignRow(result.logits, i, std::ssize(result.labels), *out.mutable_logits());
      AssignRow(result.scores, i, std::ssize(result.labels), *out.mutable_scores());
      out.set_label(result.labels[std::ranges::max_element(out.logits()) - out.logits().begin()]);
    }
    exchange->Send(reply);
  });
}

void Infer(Engine& engine, v1::InferRequest& in, const ExchangePtr& exchange) {
  exchange->Enqueue(in.model());
  InferRequest request{.model = {in.model()}, .outputs = Taken(in.mutable_outputs())};
  for (v1::Tensor& tensor : *in.mutable_inputs()) {
    request.inputs.push_back({tensor.name(),
                              ReadDatatype(tensor.datatype(), tensor.name()),
                              {tensor.shape().begin(), tensor.shape().end()},
                              std::move(*tensor.mutable_data())});
  }
  engine.Infer(std::move(request), exchange, [exchange](Inference result) {
    exchange->CountRows(result.rows);
    v1::InferResponse reply;
    *reply.mutable_timings() = TimingsMessage(exchange->timings());
    for (TensorData& output : result.outputs) {
      v1::Tensor& tensor = *reply.add_outputs();
      tensor.set_name(RepairUtf8(output.name));
      tensor.set_datatype(TraitsOf(output.type).datatype);
      tensor.mutable_shape()->Assign(output.shape.begin(), output.shape.end());
      tensor.set_data(std::move(output.bytes));
    }
    exchange->Send(reply);
  });
}

}  // namespace

void AddInferenceService(MethodTable& methods, Engine& engine) {
  AddEngineMethod(methods, engine, "Generate", kInference, Generate);
  AddEngineMethod(methods, engine, "Embed", kInference, Embed);
  AddEngineMethod(methods, engine, "Rerank", kInference, Rerank);
  AddEngineMethod(methods, engine, "Classify", kInference, Classify);
  AddEngineMethod(methods, engine, "Infer", kInference, Infer);
}

}  // namespace ballast
