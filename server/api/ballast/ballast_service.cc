#include <ballast/v1/ballast.pb.h>

#include <span>
#include <utility>

#include "core/base/utf8.h"
#include "core/estimate/tables/estimate.h"
#include "server/api/ballast/disk_bytes.h"
#include "server/api/ballast/engine_methods.h"
#include "server/api/ballast/memory_service.h"
#include "server/api/ballast/model_messages.h"

namespace ballast {
namespace {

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

v1::ModelTask ToProto(Task task) {
  constexpr std::array kTasks = {v1::MODEL_TASK_GENERATE, v1::MODEL_TASK_EMBED, v1::MODEL_TASK_CLASSIFY,
                                 v1::MODEL_TASK_CLASSIFY_TOKENS, v1::MODEL_TASK_ANSWER};
  return kTasks[static_cast<size_t>(task)];
}

void Fill(const ModelListing& listing, v1::Model& out) {
  out.set_name(listing.name);
  out.set_version(listing.version);
  out.set_path(RepairUtf8(listing.path));
  out.set_state(ToProto(listing.state));
  out.set_problem(RepairUtf8(listing.problem));
  out.set_resident_bytes(listing.resident_bytes);
  out.set_device(listing.device);
  out.set_dtype(listing.dtype);
  out.set_alias_of(listing.alias_of);
  if (listing.state == ModelListing::State::kLoaded)
    out.set_task(listing.task ? ToProto(*listing.task) : v1::MODEL_TASK_INFER);
  if (listing.converted) out.set_converted(*listing.converted);
  for (const LayerResidency& layer : listing.layers) FillResidency(layer, *out.add_layers());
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
  out.mutable_labels()->Assign(details.labels.begin(), details.labels.end());
  out.mutable_prompt_names()->Assign(details.prompts.begin(), details.prompts.end());
  out.set_has_chat_template(details.chats);
  for (const std::string& note : details.notes) out.add_notes(RepairUtf8(note));
  out.set_architecture(details.architecture);
  out.set_dtype(details.dtype);
  out.set_base(details.base);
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

void List(Engine& engine, v1::ListModelsRequest& in, const ExchangePtr& exchange) {
  if (in.inspect() && in.layers()) FailArgument("inspect does not go with layers; make a call for each");
  const auto send = [&engine, exchange, inspect = in.inspect()](const std::vector<ModelListing>& listings) {
    v1::ListModelsResponse reply = ListReplyOf(listings);
    for (int i = 0; inspect && i < reply.models_size(); ++i) {
      if (listings[i].alias_of.empty() && !listings[i].path.empty())
        reply.mutable_models(i)->set_disk_bytes(DiskBytesOfModel(listings[i].path, engine.memory()));
    }
    exchange->Send(reply);
  };
  if (in.inspect()) {
    engine.Index(exchange, send);
  } else {
    engine.List(in.layers(), exchange, send);
  }
}

void Show(Engine& engine, v1::ShowModelRequest& in, const ExchangePtr& exchange) {
  engine.Show({in.model()}, exchange, SendDetails<v1::ShowModelResponse>(exchange));
}

void Load(Engine& engine, v1::LoadModelRequest& in, const ExchangePtr& exchange) {
  engine.Load(in.model(), in.path(), SettingsOf(in.options()), exchange,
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

v1::ListModelsResponse ListReplyOf(const std::vector<ModelListing>& listings) {
  v1::ListModelsResponse reply;
  for (const ModelListing& listing : listings) Fill(listing, *reply.add_models());
  return reply;
}

void AddBallastService(MethodTable& methods, Engine& engine) {
  AddEngineMethod(methods, engine, "ListModels", kQuery, List);
  AddEngineMethod(methods, engine, "ShowModel", kQuery, Show);
  AddEngineMethod(methods, engine, "LoadModel", {}, Load);
  AddEngineMethod(methods, engine, "UnloadModel", {}, Unload);
  AddEngineMethod(methods, engine, "EvictModel", {}, Evict);
  AddEngineMethod(methods, engine, "ListConversations", kQuery, ListConversations);
  AddEngineMethod(methods, engine, "DeleteConversation", kQuery, DeleteConversation);
}

}  // namespace ballast
