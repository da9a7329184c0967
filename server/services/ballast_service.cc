#include <ballast/v1/ballast.pb.h>

#include <span>
#include <utility>

#include "core/base/utf8.h"
#include "server/services/engine_methods.h"

namespace ballast {
namespace {

std::vector<std::string> Taken(google::protobuf::RepeatedPtrField<std::string>* strings) {
  return {std::make_move_iterator(strings->begin()), std::make_move_iterator(strings->end())};
}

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
    case FinishReason::kMemory:
      break;
  }
  return v1::FINISH_REASON_MEMORY;
}

v1::ModelState ToProto(ModelListing::State state) {
  switch (state) {
    case ModelListing::State::kAvailable:
      return v1::MODEL_STATE_AVAILABLE;
    case ModelListing::State::kLoaded:
      return v1::MODEL_STATE_LOADED;
    case ModelListing::State::kUnloaded:
      return v1::MODEL_STATE_UNLOADED;
    case ModelListing::State::kFailed:
      break;
  }
  return v1::MODEL_STATE_FAILED;
}

void Fill(const ModelListing& listing, v1::Model& out) {
  out.set_name(listing.name);
  out.set_version(listing.version);
  out.set_path(RepairUtf8(listing.path));
  out.set_state(ToProto(listing.state));
  out.set_problem(RepairUtf8(listing.problem));
  out.set_resident_bytes(listing.resident_bytes);
  out.set_device(listing.device);
  for (const LayerResidency& layer : listing.layers) {
    v1::LayerResidency& added = *out.add_layers();
    added.set_bytes(layer.bytes);
    added.set_ram_bytes(layer.in_ram);
    added.set_gpu_bytes(layer.on_gpu);
  }
}

void Fill(const TensorForm& form, v1::TensorForm& out) {
  out.set_name(RepairUtf8(form.name));
  out.set_datatype(TraitsOf(form.type).datatype);
  out.mutable_shape()->Assign(form.shape.begin(), form.shape.end());
  out.mutable_sizes()->Assign(form.sizes.begin(), form.sizes.end());
  out.set_optional(form.optional);
}

void Fill(const ModelDetails& details, v1::ModelDetails& out) {
  constexpr std::array kKinds = {v1::MODEL_KIND_GENERATOR, v1::MODEL_KIND_ENCODER, v1::MODEL_KIND_PROGRAM};
  out.set_kind(kKinds[static_cast<size_t>(details.kind)]);
  for (const TensorForm& form : details.inputs) Fill(form, *out.add_inputs());
  for (const TensorForm& form : details.outputs) Fill(form, *out.add_outputs());
  out.set_max_batch(details.max_batch);
  out.set_architecture(details.architecture);
  out.set_dtype(details.dtype);
  out.set_parameters(details.parameters);
  out.set_weight_bytes(details.weight_bytes);
  out.set_layers(details.layers);
  out.set_hidden_size(details.hidden);
  out.set_vocabulary_size(details.vocabulary);
  out.set_has_tokenizer(details.has_tokenizer);
  out.set_embedding_size(details.embedding_width);
  out.set_state_bytes_per_token(details.state_bytes_per_token);
  out.set_state_bytes_per_sequence(details.state_bytes_per_sequence);
  out.set_max_context(details.context);
  out.set_state_dtype(NameOf(details.state_dtype));
  out.set_offload(details.offload);
  for (const std::string& pattern : details.resident) out.add_resident(RepairUtf8(pattern));
  out.set_pinned(details.pinned);
  if (details.idle_timeout_seconds) out.set_idle_timeout_seconds(*details.idle_timeout_seconds);
}

v1::StatePlace ToProto(StatePlace place) {
  if (place == StatePlace::kNowhere) return v1::STATE_PLACE_NONE;
  return place == StatePlace::kInMemory ? v1::STATE_PLACE_MEMORY : v1::STATE_PLACE_DISK;
}

template <typename Response>
std::function<void(ModelDetails)> SendDetails(const ExchangePtr& exchange) {
  return [exchange](const ModelDetails& details) {
    Response reply;
    Fill(details.listing, *reply.mutable_model());
    Fill(details, *reply.mutable_details());
    exchange->Send(reply);
  };
}

void Generate(Engine& engine, v1::GenerateRequest& in, const ExchangePtr& exchange) {
  exchange->Enqueue(in.model());
  GenerateRequest request{.model = {in.model()},
                          .ids = {in.tokens().ids().begin(), in.tokens().ids().end()},
                          .max_tokens = If(in.has_max_tokens(), in.max_tokens()),
                          .temperature = If(in.has_temperature(), in.temperature()),
                          .top_k = If(in.has_top_k(), in.top_k()),
                          .top_p = If(in.has_top_p(), in.top_p()),
                          .min_p = If(in.has_min_p(), in.min_p()),
                          .repetition_penalty = If(in.has_repetition_penalty(), in.repetition_penalty()),
                          .seed = If(in.has_seed(), in.seed()),
                          .stops = Taken(in.mutable_stop()),
                          .ignore_eos = in.ignore_eos(),
                          .stream = true,
                          .want_logits = in.return_logits(),
                          .want_prompt_ids = in.return_prompt_ids()};
  if (in.has_conversation())
    request.conversation = {in.conversation().id(), in.conversation().start(), in.conversation().end()};
  if (in.has_text()) request.text = std::move(*in.mutable_text());
  engine.Generate(std::move(request), exchange, [exchange](const GeneratedPiece& piece) {
    exchange->CountTokens(piece);
    v1::GenerateResponse reply;
    if (piece.text) reply.set_text(*piece.text);
    reply.mutable_ids()->Assign(piece.ids.begin(), piece.ids.end());
    if (piece.finish) reply.set_finish_reason(ToProto(*piece.finish));
    reply.set_prompt_tokens(piece.prompt_tokens);
    reply.set_cached_tokens(piece.cached_tokens);
    reply.set_generated_tokens(piece.generated_tokens);
    reply.mutable_logits()->Assign(piece.logits.begin(), piece.logits.end());
    reply.mutable_prompt_ids()->Assign(piece.prompt_ids.begin(), piece.prompt_ids.end());
    exchange->Send(reply);
  });
}

void Embed(Engine& engine, v1::EmbedRequest& in, const ExchangePtr& exchange) {
  exchange->Enqueue(in.model());
  EmbedRequest request{.model = {in.model()},
                       .texts = Taken(in.mutable_texts()),
                       .text_pairs = Taken(in.mutable_text_pairs())};
  for (const v1::TokenIds& tokens : in.tokens()) {
    request.ids.insert(request.ids.end(), tokens.ids().begin(), tokens.ids().end());
    request.lengths.push_back(tokens.ids_size());
  }
  engine.Embed(std::move(request), exchange, [exchange](const Embeddings& result) {
    v1::EmbedResponse reply;
    for (int64_t i = 0; i < result.count; ++i) {
      const std::span values = std::span(result.vectors).subspan(i * result.width, result.width);
      reply.add_embeddings()->mutable_values()->Assign(values.begin(), values.end());
    }
    reply.set_prompt_tokens(result.tokens);
    reply.set_cached_tokens(result.cached_tokens);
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
    v1::InferResponse reply;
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

void List(Engine& engine, v1::ListModelsRequest& in, const ExchangePtr& exchange) {
  engine.List(in.layers(), exchange, [exchange](const std::vector<ModelListing>& listings) {
    v1::ListModelsResponse reply;
    for (const ModelListing& listing : listings) Fill(listing, *reply.add_models());
    exchange->Send(reply);
  });
}

void Show(Engine& engine, v1::ShowModelRequest& in, const ExchangePtr& exchange) {
  engine.Show({in.model()}, exchange, SendDetails<v1::ShowModelResponse>(exchange));
}

void Load(Engine& engine, v1::LoadModelRequest& in, const ExchangePtr& exchange) {
  Settings options;
  for (const v1::ModelOption& option : in.options()) options[option.key()].push_back(option.value());
  engine.Load(in.model(), in.path(), std::move(options), exchange,
              SendDetails<v1::LoadModelResponse>(exchange));
}

void Unload(Engine& engine, v1::UnloadModelRequest& in, const ExchangePtr& exchange) {
  engine.Unload(in.model(), exchange->ThenSend(v1::UnloadModelResponse::default_instance()));
}

void Evict(Engine& engine, v1::EvictModelRequest& in, const ExchangePtr& exchange) {
  engine.Evict(in.model(), exchange->ThenSend(v1::EvictModelResponse::default_instance()));
}

void ListConversations(Engine& engine, v1::ListConversationsRequest& in, const ExchangePtr& exchange) {
  engine.ListConversations(in.model(), exchange,
                           [exchange](const std::vector<ConversationListing>& listings) {
                             v1::ListConversationsResponse reply;
                             for (const ConversationListing& listing : listings) {
                               v1::Conversation& out = *reply.add_conversations();
                               out.set_model(listing.name.model);
                               out.set_id(listing.name.id);
                               out.set_tokens(listing.tokens);
                               out.set_state(ToProto(listing.state));
                               out.set_last_turn_seconds(SecondsSince1970(listing.last_turn));
                             }
                             exchange->Send(reply);
                           });
}

void DeleteConversation(Engine& engine, v1::DeleteConversationRequest& in, const ExchangePtr& exchange) {
  engine.DeleteConversation({in.model(), in.id()},
                            exchange->ThenSend(v1::DeleteConversationResponse::default_instance()));
}

}  // namespace

void AddBallastService(MethodTable& methods, Engine& engine) {
  AddEngineMethod(methods, engine, "Generate", kInference, Generate);
  AddEngineMethod(methods, engine, "Embed", kInference, Embed);
  AddEngineMethod(methods, engine, "Infer", kInference, Infer);
  AddEngineMethod(methods, engine, "ListModels", kQuery, List);
  AddEngineMethod(methods, engine, "ShowModel", kQuery, Show);
  AddEngineMethod(methods, engine, "LoadModel", {}, Load);
  AddEngineMethod(methods, engine, "UnloadModel", {}, Unload);
  AddEngineMethod(methods, engine, "EvictModel", {}, Evict);
  AddEngineMethod(methods, engine, "ListConversations", kQuery, ListConversations);
  AddEngineMethod(methods, engine, "DeleteConversation", kQuery, DeleteConversation);
}

}  // namespace ballast
