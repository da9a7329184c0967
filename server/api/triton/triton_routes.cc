#include "server/api/triton/triton_routes.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "core/base/utf8.h"
#include "server/api/triton/triton_infer.h"
#include "server/api/triton/triton_json_reply.h"
#include "server/api/triton/triton_json_request.h"
#include "server/api/triton/triton_parameters.h"
#include "server/api/triton/triton_service.h"

namespace ballast {
namespace {

Json TritonError(const Error& error) { return {{"error", ErrorMessage(error)}}; }

void PostText(std::string whole, HttpExchange& exchange) {
  exchange.Post([whole = std::move(whole)](ReplyText& text) mutable { text.Add(std::move(whole)); });
}

// NAME[/versions/VERSION][/ACTION]. A name may have slashes, so it is read from the end, and before it is
// decoded: a name that ends like an action can be sent with an escape in it.
struct ModelPath {
  ModelPath(std::string_view rest, std::initializer_list<std::string_view> actions) {
    if (const size_t slash = rest.rfind('/'); slash != std::string_view::npos) {
      if (const auto* found = std::ranges::find(actions, rest.substr(slash + 1)); found != actions.end()) {
        action = *found;
        rest = rest.substr(0, slash);
      }
    }
    constexpr std::string_view kVersions = "/versions";
    const size_t slash = rest.rfind('/');
    if (rest.ends_with('/')) return;
    if (slash != std::string_view::npos && rest.substr(0, slash).ends_with(kVersions)) {
      model.version = PercentDecoded(rest.substr(slash + 1));
      rest = rest.substr(0, slash - kVersions.size());
    }
    model.name = PercentDecoded(rest);
  }

  bool valid() const { return !model.name.empty() && ValidUtf8Prefix(model.name) == model.name.size(); }

  ModelRef model;
  std::string_view action;
};

HttpRoute ServerMetadataRoute() {
  return {.get = [](const HttpExchangePtr& exchange) {
    inference::ServerMetadataResponse reply = DescribeServer();
    reply.add_extensions("binary_tensor_data");
    reply.add_extensions("generate");
    PostText(Dump(MessageAsJson(reply)), *exchange);
    exchange->Finish(std::nullopt);
  }};
}

Json ModelReplyOf(std::string_view action, const ModelDetails& model) {
  if (action == "ready") return {{"name", model.listing.name}, {"ready", true}};
  return action == "config" ? MessageAsJson(ConfigOf(model).config()) : MessageAsJson(MetadataOf(model));
}

// A model that is not ready gets the error that says why.
HttpRoute ShowRoute(Engine& engine, const ModelPath& path) {
  return {.get = [&engine, path](const HttpExchangePtr& exchange) {
    engine.Show(path.model, exchange, [action = path.action, exchange](const ModelDetails& model) {
      PostText(Dump(ModelReplyOf(action, model)), *exchange);
    });
  }};
}

HttpRoute StatisticsRoute(Engine& engine, const RequestStats& stats, const ModelRef& model) {
  return {.get = [&engine, &stats, model](const HttpExchangePtr& exchange) {
    engine.List(false, exchange, [&stats, model, exchange](const std::vector<ModelListing>& models) {
      PostList(
          std::make_shared<inference::ModelStatisticsResponse>(StatisticsOf(model, models, stats.Snapshot())),
          R"({"model_stats":[)", "]}", *exchange);
    });
  }};
}

// What the three routes that run a model share.
struct InferTarget {
  void Run(inference::ModelInferRequest request, InferChannel channel) const {
    // Only for gRPC does the router tell a stand-in from the daemon that stores the conversation.
    if (routed && ReadTurn(request)) {
      Fail(ErrorCode::kFailedPrecondition,
           "behind a router, a request over HTTP may not reach the daemon that stores its conversation; send "
           "those with a 'sequence_id' over gRPC");
    }
    request.set_model_name(model.name);
    request.set_model_version(model.version);
    Infer(engine, std::make_shared<inference::ModelInferRequest>(std::move(request)), std::move(channel));
  }

  Engine& engine;
  ModelRef model;
  bool routed;
};

HttpRoute InferRoute(const InferTarget& target) {
  const auto post = [target](const Field& body, std::string_view tensors, const HttpExchangePtr& exchange) {
    const auto send = [exchange, binary = std::make_shared<BinaryOutputs>(body)](
                          inference::ModelInferResponse reply, bool /*last*/) {
      PostInferReply(std::move(reply), *binary, *exchange);
    };
    target.Run(ReadInferBody(body, tensors), {.exchange = exchange, .send = send});
  };
  return {.post = post, .takes_tensors = true};
}

HttpRoute GenerateRoute(const InferTarget& target, bool streams) {
  const auto post = [target, streams](const Field& body, std::string_view tensors,
                                      const HttpExchangePtr& exchange) {
    if (!tensors.empty()) FailArgument("this route takes only JSON; send tensors to the model's /infer");
    if (streams) exchange->SendEvents();
    const auto send = [exchange, streams](const inference::ModelInferResponse& reply, bool /*last*/) {
      PostText(streams ? Format("data: {}\n\n", GenerateReplyText(reply)) : GenerateReplyText(reply),
               *exchange);
    };
    target.Run(ReadGenerateBody(body),
               {.exchange = exchange, .send = send, .streams = streams, .keeps_pieces = true});
  };
  return {.post = post, .takes_tensors = true};
}

HttpRoute IndexRoute(Engine& engine) {
  const auto post = [&engine](const Field& body, std::string_view /*tensors*/,
                              const HttpExchangePtr& exchange) {
    engine.Index(exchange, [only_ready = body["ready"].BoolOr(false),
                            exchange](const std::vector<ModelListing>& models) {
      PostList(std::make_shared<inference::RepositoryIndexResponse>(IndexOf(models, only_ready)), "[", "]",
               *exchange);
    });
  };
  return {.post = post, .inference = false};
}

// The replies are empty.
HttpRoute LoadOrUnloadRoute(Engine& engine, const ModelPath& path) {
  const auto post = [&engine, path](const Field& body, std::string_view /*tensors*/,
                                    const HttpExchangePtr& exchange) {
    if (path.action == "unload") {
      engine.Unload(path.model.name, exchange);
      return;
    }
    inference::RepositoryModelLoadRequest request = ReadLoadBody(body);
    request.set_model_name(path.model.name);
    LoadAsAsked(engine, request, exchange);
  };
  return {.post = post, .access = Access::kAdmin, .inference = false};
}

HttpRoute MatchTritonRoute(Engine& engine, const RequestStats& stats, const RequestHead& head) {
  constexpr std::string_view kModels = "/v2/models/";
  constexpr std::string_view kRepository = "/v2/repository/models/";
  const std::string_view sent = head.sent_path;
  if (sent == "/v2") return ServerMetadataRoute();
  if (sent == "/v2/models/stats") return StatisticsRoute(engine, stats, {});
  if (sent == "/v2/repository/index") return IndexRoute(engine);
  if (sent.starts_with(kRepository)) {
    const ModelPath path(sent.substr(kRepository.size()), {"load", "unload"});
    if (!path.valid() || path.action.empty() || !path.model.version.empty()) return {};
    return LoadOrUnloadRoute(engine, path);
  }
  if (!sent.starts_with(kModels)) return {};
  const ModelPath path(sent.substr(kModels.size()),
                       {"ready", "config", "stats", "infer", "generate", "generate_stream"});
  if (!path.valid()) return {};
  const InferTarget target{engine, path.model, head.is_routed};
  if (path.action == "infer") return InferRoute(target);
  if (path.action.starts_with("generate")) return GenerateRoute(target, path.action == "generate_stream");
  return path.action == "stats" ? StatisticsRoute(engine, stats, path.model) : ShowRoute(engine, path);
}

}  // namespace

void AddTritonRoutes(HttpRoutes& routes, Engine& engine, const RequestStats& stats) {
  routes.match = std::bind_front(MatchTritonRoute, std::ref(engine), std::cref(stats));
  routes.error_shapes["/v2"] = {.object = TritonError};
  for (const char* start : {"/v2/systemsharedmemory", "/v2/cudasharedmemory"})
    routes.absent[start] = "shared memory is not supported, so send tensors in the request";
}

}  // namespace ballast
