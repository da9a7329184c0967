#include "server/api/triton/triton_service.h"

#include <inference/inference.pb.h>

#include <algorithm>
#include <utility>

#include "core/base/utf8.h"
#include "server/api/triton/triton_infer.h"
#include "server/api/triton/triton_parameters.h"
#include "server/api/triton/triton_signature.h"

namespace ballast {
namespace {

constexpr std::string_view kTritonService = "inference.GRPCInferenceService";

constexpr std::string_view kPlatform = "ballast";

void Fill(const Tally& tally, inference::StatisticDuration& out) {
  out.set_count(tally.count);
  out.set_ns(std::chrono::nanoseconds(tally.time).count());
}

void Fill(const ModelStats& stats, inference::ModelStatistics& out) {
  const int64_t count = stats.computing.count;
  out.set_last_inference(
      std::chrono::duration_cast<std::chrono::milliseconds>(stats.last_request.time_since_epoch()).count());
  out.set_inference_count(stats.rows);
  out.set_execution_count(count);
  inference::InferStatistics& times = *out.mutable_inference_stats();
  Fill({count, stats.waiting.time + stats.computing.time}, *times.mutable_success());
  Fill(stats.failed, *times.mutable_fail());
  Fill(stats.waiting, *times.mutable_queue());
  // Tokenizing counts as queueing, and building replies as computing.
  Fill({.count = count}, *times.mutable_compute_input());
  Fill(stats.computing, *times.mutable_compute_infer());
  Fill({.count = count}, *times.mutable_compute_output());
}

void AddServerMethods(MethodTable& methods, const Health& health) {
  methods.Add<inference::ServerLiveRequest>(kTritonService, "ServerLive", kHealthCheck,
                                            [&health](const auto& /*request*/, const ExchangePtr& exchange) {
                                              inference::ServerLiveResponse reply;
                                              reply.set_live(health.live());
                                              exchange->SendAndFinish(reply);
                                            });
  methods.Add<inference::ServerReadyRequest>(kTritonService, "ServerReady", kHealthCheck,
                                             [&health](const auto& /*request*/, const ExchangePtr& exchange) {
                                               inference::ServerReadyResponse reply;
                                               reply.set_ready(health.ready());
                                               exchange->SendAndFinish(reply);
                                             });
  methods.Add<inference::ServerMetadataRequest>(kTritonService, "ServerMetadata", kQuery,
                                                [](const auto& /*request*/, const ExchangePtr& exchange) {
                                                  exchange->SendAndFinish(DescribeServer());
                                                });
}

void AddModelMethods(MethodTable& methods, Engine& engine, const RequestStats& stats) {
  methods.Add<inference::ModelReadyRequest>(
      kTritonService, "ModelReady", kQuery, [&engine](const auto& request, const ExchangePtr& exchange) {
        const auto answer = exchange->Then([exchange](const std::optional<Error>& error) {
          inference::ModelReadyResponse reply;
          reply.set_ready(!error);
          exchange->SendAndFinish(reply);
        });
        engine.Show({request->name(), request->version()}, answer, [](const ModelDetails& /*model*/) {});
      });
  methods.Add<inference::ModelMetadataRequest>(
      kTritonService, "ModelMetadata", kQuery, [&engine](const auto& request, const ExchangePtr& exchange) {
        engine.Show({request->name(), request->version()}, exchange,
                    [exchange](const ModelDetails& model) { exchange->Send(MetadataOf(model)); });
      });
  methods.Add<inference::ModelConfigRequest>(
      kTritonService, "ModelConfig", kQuery, [&engine](const auto& request, const ExchangePtr& exchange) {
        engine.Show({request->name(), request->version()}, exchange,
                    [exchange](const ModelDetails& model) { exchange->Send(ConfigOf(model)); });
      });
  methods.Add<inference::ModelStatisticsRequest>(
      kTritonService, "ModelStatistics", kQuery,
      [&engine, &stats](const auto& request, const ExchangePtr& exchange) {
        engine.List(false, exchange, [&stats, request, exchange](const std::vector<ModelListing>& models) {
          exchange->Send(StatisticsOf({request->name(), request->version()}, models, stats.Snapshot()));
        });
      });
  methods.Add<inference::ModelInferRequest>(kTritonService, "ModelInfer", kInference,
                                            [&engine](auto request, const ExchangePtr& exchange) {
                                              Infer(engine, std::move(request), UnaryChannel(exchange));
                                            });
  methods.Add<inference::ModelInferRequest>(kTritonService, "ModelStreamInfer",
                                            {.access = Access::kInference,
                                             .inference = true,
                                             .client_streams = true,
                                             .prepare = ReplyToErrorsInStream},
                                            [&engine](auto request, const ExchangePtr& exchange) {
                                              Infer(engine, std::move(request), StreamChannel(exchange));
                                            });
}

void AddRepositoryMethods(MethodTable& methods, Engine& engine) {
  methods.Add<inference::RepositoryIndexRequest>(
      kTritonService, "RepositoryIndex", kQuery, [&engine](const auto& request, const ExchangePtr& exchange) {
        engine.Index(exchange,
                     [only_ready = request->ready(), exchange](const std::vector<ModelListing>& models) {
                       exchange->Send(IndexOf(models, only_ready));
                     });
      });
  methods.Add<inference::RepositoryModelLoadRequest>(
      kTritonService, "RepositoryModelLoad", {}, [&engine](const auto& request, const ExchangePtr& exchange) {
        LoadAsAsked(engine, *request,
                    exchange->ThenSend(inference::RepositoryModelLoadResponse::default_instance()));
      });
  methods.Add<inference::RepositoryModelUnloadRequest>(
      kTritonService, "RepositoryModelUnload", {},
      [&engine](const auto& request, const ExchangePtr& exchange) {
        engine.Unload(request->model_name(),
                      exchange->ThenSend(inference::RepositoryModelUnloadResponse::default_instance()));
      });
}

}  // namespace

inference::ServerMetadataResponse DescribeServer() {
  inference::ServerMetadataResponse reply;
  reply.set_name(kPlatform);
  reply.set_version(BALLAST_VERSION);
  for (const char* extension :
       {"model_repository", "model_configuration", "statistics", "parameters", "sequence"})
    reply.add_extensions(extension);
  return reply;
}

inference::ModelMetadataResponse MetadataOf(const ModelDetails& model) {
  inference::ModelMetadataResponse reply;
  reply.set_name(model.listing.name);
  reply.add_versions(model.listing.version);
  reply.set_platform(kPlatform);
  const auto fill = [](const TensorSignature& tensor, inference::ModelMetadataResponse::TensorMetadata& out) {
    out.set_name(tensor.name);
    out.set_datatype(tensor.datatype);
    out.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
  };
  const Signature signature(model);
  for (const TensorSignature& input : signature.inputs) fill(input, *reply.add_inputs());
  for (const TensorSignature& output : signature.outputs) fill(output, *reply.add_outputs());
  return reply;
}

inference::ModelConfigResponse ConfigOf(const ModelDetails& model) {
  inference::ModelConfigResponse reply;
  inference::ModelConfig& config = *reply.mutable_config();
  config.set_name(model.listing.name);
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  if (model.kind == ModelKind::kGenerator) config.mutable_model_transaction_policy()->set_decoupled(true);
  const auto fill = [](const TensorSignature& tensor, auto& out) {
    inference::DataType type{};
    if (!inference::DataType_Parse(Format("TYPE_{}", tensor.datatype), &type))
      type = tensor.datatype == "BYTES" ? inference::TYPE_STRING : inference::TYPE_INVALID;
    out.set_name(tensor.name);
    out.set_data_type(type);
    out.mutable_dims()->Assign(tensor.shape.begin(), tensor.shape.end());
  };
  const Signature signature(model);
  for (const TensorSignature& input : signature.inputs) {
    inference::ModelInput& out = *config.add_input();
    fill(input, out);
    out.set_optional(input.optional);
  }
  for (const TensorSignature& output : signature.outputs) fill(output, *config.add_output());
  return reply;
}

inference::ModelStatisticsResponse StatisticsOf(const ModelRef& named,
                                                const std::vector<ModelListing>& models,
                                                RequestStats::ByModel stats) {
  inference::ModelStatisticsResponse reply;
  for (const ModelListing& model : models) {
    if (!named.name.empty() && named.name != model.name) continue;
    if (!named.version.empty() && named.version != model.version) continue;
    inference::ModelStatistics& out = *reply.add_model_stats();
    out.set_name(model.name);
    out.set_version(model.version);
    Fill(stats[model.name], out);
  }
  if (!named.name.empty() && reply.model_stats().empty()) {
    FailNoSuchModel("there is no model {}{}", Quoted(named.name),
                    named.version.empty() ? "" : " of that version");
  }
  return reply;
}

inference::RepositoryIndexResponse IndexOf(const std::vector<ModelListing>& models, bool only_ready) {
  inference::RepositoryIndexResponse reply;
  for (const ModelListing& model : models) {
    const bool unloaded = model.state == ModelListing::State::kUnloaded;
    const bool ready = !unloaded && model.state != ModelListing::State::kFailed;
    if (only_ready && !ready) continue;
    inference::RepositoryIndexResponse::ModelIndex& out = *reply.add_models();
    out.set_name(model.name);
    out.set_version(model.version);
    out.set_state(ready ? "READY" : "UNAVAILABLE");
    out.set_reason(unloaded ? "unloaded" : RepairUtf8(model.problem));
  }
  return reply;
}

void LoadAsAsked(Engine& engine, const inference::RepositoryModelLoadRequest& request,
                 const Engine::CallerPtr& caller) {
  Settings options = ReadLoadOptions(request);
  const auto path = options.extract("path");
  engine.Load(request.model_name(), path ? OnlyValue(path.mapped()) : "", std::move(options), caller,
              [](const ModelDetails& /*model*/) {});
}

void AddTritonService(MethodTable& methods, Engine& engine, const Health& health, const RequestStats& stats) {
  AddServerMethods(methods, health);
  AddModelMethods(methods, engine, stats);
  AddRepositoryMethods(methods, engine);
}

}  // namespace ballast
