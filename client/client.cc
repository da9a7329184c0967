#include "client/client.h"

#include <ballast/v1/ballast.grpc.pb.h>
#include <grpcpp/create_channel.h>

#include <thread>
#include <utility>

namespace ballast {
namespace {

using Stub = v1::Ballast::Stub;

ErrorCode CodeOf(grpc::StatusCode code) {
  switch (code) {
    case grpc::INVALID_ARGUMENT:
      return ErrorCode::kInvalidArgument;
    case grpc::NOT_FOUND:
      return ErrorCode::kNotFound;
    case grpc::FAILED_PRECONDITION:
      return ErrorCode::kFailedPrecondition;
    case grpc::RESOURCE_EXHAUSTED:
      return ErrorCode::kResourceExhausted;
    case grpc::UNAVAILABLE:
      return ErrorCode::kUnavailable;
    case grpc::CANCELLED:
      return ErrorCode::kCancelled;
    case grpc::DEADLINE_EXCEEDED:
      return ErrorCode::kDeadlineExceeded;
    case grpc::UNAUTHENTICATED:
      return ErrorCode::kUnauthenticated;
    case grpc::PERMISSION_DENIED:
      return ErrorCode::kPermissionDenied;
    case grpc::UNIMPLEMENTED:
      return ErrorCode::kUnimplemented;
    default:
      return ErrorCode::kInternal;
  }
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& server, const ClientOptions& options) {
  // gRPC aborts on a header that is not printable.
  if (!std::ranges::all_of(options.key, [](char c) { return c > ' ' && c < 0x7f; }))
    FailArgument("the key has a space, or a character that is not ASCII");
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // An http_proxy that is meant for downloads would take calls to the daemon too.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(server,
                                   options.tls
                                       ? grpc::SslCredentials({.pem_root_certs = options.root_certificates})
                                       : grpc::InsecureChannelCredentials(),
                                   arguments);
}

template <typename Request>
Request About(const std::string& model) {
  Request request;
  request.set_model(model);
  return request;
}

}  // namespace

struct Client::Connection {
  void Prepare(grpc::ClientContext& context) const {
    if (options.timeout) context.set_deadline(std::chrono::system_clock::now() + *options.timeout);
    if (!options.key.empty()) context.AddMetadata("authorization", "Bearer " + options.key);
  }

  void Check(const grpc::Status& status) const {
    if (status.ok()) return;
    if (status.error_code() == grpc::UNAVAILABLE &&
        channel->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
      Fail(ErrorCode::kUnavailable, "cannot reach ballastd at {}; is it running there, {} TLS? ({})", server,
           options.tls ? "with" : "without", status.error_message());
    }
    throw Error(CodeOf(status.error_code()), status.error_message());
  }

  template <typename Request, typename Response>
  Response Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                const Request& request) {
    grpc::ClientContext context;
    Prepare(context);
    Response response;
    Check((stub.*method)(&context, request, &response));
    return response;
  }

  // Reads replies until they end, or `on_reply` returns false.
  template <typename Request, typename Response, typename Handler>
  void Stream(std::unique_ptr<grpc::ClientReader<Response>> (Stub::*method)(grpc::ClientContext*,
                                                                            const Request&),
              const Request& request, const Handler& on_reply,
              const std::function<bool()>& stopped = nullptr) {
    grpc::ClientContext context;
    Prepare(context);
    const auto watch = [&](const std::stop_token& done) {
      while (!done.stop_requested() && !stopped()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
      if (!done.stop_requested()) context.TryCancel();
    };
    const std::jthread watcher = stopped ? std::jthread(watch) : std::jthread();
    const auto reader = (stub.*method)(&context, request);
    for (Response reply; reader->Read(&reply);) {
      if (!on_reply(reply)) return;  // The context's end cancels the call.
    }
    if (const grpc::Status status = reader->Finish(); !stopped || !stopped()) Check(status);
  }

  std::string server;
  ClientOptions options;
  std::shared_ptr<grpc::Channel> channel = OpenChannel(server, options);
  Stub stub{channel};
};

Client::Client(const std::string& server, std::optional<std::chrono::milliseconds> timeout)
    : Client(server, ClientOptions{.timeout = timeout}) {}

Client::Client(const std::string& server, const ClientOptions& options)
    : connection_(std::make_unique<Connection>(server, options)) {}

Client::~Client() = default;

v1::GenerateResponse Client::Generate(const v1::GenerateRequest& request,
                                      const PieceHandler& on_piece) const {
  return Generate(request, on_piece, nullptr);
}

v1::GenerateResponse Client::Generate(const v1::GenerateRequest& request, const PieceHandler& on_piece,
                                      const std::function<bool()>& stopped) const {
  v1::GenerateResponse whole;
  std::string text;
  std::string reasoning;
  connection_->Stream(
      &Stub::Generate, request,
      [&](const v1::GenerateResponse& piece) {
        text += piece.text();
        reasoning += piece.reasoning();
        whole.MergeFrom(piece);
        return !on_piece || on_piece(piece);
      },
      stopped);
  whole.set_reasoning(std::move(reasoning));
  if (whole.has_text()) whole.set_text(std::move(text));
  return whole;
}

v1::EmbedResponse Client::Embed(const v1::EmbedRequest& request) const {
  return connection_->Call(&Stub::Embed, request);
}
v1::RerankResponse Client::Rerank(const v1::RerankRequest& request) const {
  return connection_->Call(&Stub::Rerank, request);
}

v1::ClassifyResponse Client::Classify(const v1::ClassifyRequest& request) const {
  return connection_->Call(&Stub::Classify, request);
}

v1::ClassifyTokensResponse Client::ClassifyTokens(const v1::ClassifyTokensRequest& request) const {
  return connection_->Call(&Stub::ClassifyTokens, request);
}

v1::AnswerResponse Client::Answer(const v1::AnswerRequest& request) const {
  return connection_->Call(&Stub::Answer, request);
}

v1::InferResponse Client::Infer(const v1::InferRequest& request) const {
  return connection_->Call(&Stub::Infer, request);
}

v1::EstimateResponse Client::Estimate(const v1::EstimateRequest& request) const {
  return connection_->Call(&Stub::Estimate, request);
}

v1::VerifyModelResponse Client::Verify(const v1::VerifyModelRequest& request) const {
  return connection_->Call(&Stub::VerifyModel, request);
}

void Client::UploadTuningData(const v1::UploadTuningDataRequest& request) const {
  connection_->Call(&Stub::UploadTuningData, request);
}

v1::TuneProgress Client::Tune(const v1::TuneRequest& request,
                              const std::function<void(const v1::TuneProgress&)>& on_progress,
                              const std::function<bool()>& stopped) const {
  v1::TuneProgress last;
  connection_->Stream(
      &Stub::Tune, request,
      [&](const v1::TuneProgress& progress) {
        last = progress;
        if (on_progress) on_progress(progress);
        return true;
      },
      stopped);
  return last;
}

v1::ListModelsResponse Client::List(bool with_layers) const {
  v1::ListModelsRequest request;
  request.set_layers(with_layers);
  return connection_->Call(&Stub::ListModels, request);
}
v1::ListModelsResponse Client::Inspect() const {
  v1::ListModelsRequest request;
  request.set_inspect(true);
  return connection_->Call(&Stub::ListModels, request);
}
v1::ShowModelResponse Client::Show(const std::string& model) const {
  return connection_->Call(&Stub::ShowModel, About<v1::ShowModelRequest>(model));
}
v1::LoadModelResponse Client::Load(const v1::LoadModelRequest& request) const {
  return connection_->Call(&Stub::LoadModel, request);
}
void Client::Unload(const std::string& model) const {
  connection_->Call(&Stub::UnloadModel, About<v1::UnloadModelRequest>(model));
}
void Client::Evict(const std::string& model) const {
  connection_->Call(&Stub::EvictModel, About<v1::EvictModelRequest>(model));
}

v1::ListConversationsResponse Client::ListConversations(const std::string& model) const {
  return connection_->Call(&Stub::ListConversations, About<v1::ListConversationsRequest>(model));
}

void Client::DeleteConversation(const std::string& model, const std::string& id) const {
  auto request = About<v1::DeleteConversationRequest>(model);
  request.set_id(id);
  connection_->Call(&Stub::DeleteConversation, request);
}

v1::GetMemoryResponse Client::Memory(bool with_history) const {
  v1::GetMemoryRequest request;
  request.set_history(with_history);
  return connection_->Call(&Stub::GetMemory, request);
}

void Client::WatchMemory(std::chrono::milliseconds interval,
                         const std::function<bool(const v1::GetMemoryResponse&)>& on_report) const {
  v1::WatchMemoryRequest request;
  request.set_interval_seconds(std::chrono::duration<double>(interval).count());
  connection_->Stream(&Stub::WatchMemory, request, on_report);
}

void Client::ResetCounters() const { connection_->Call(&Stub::ResetCounters, v1::ResetCountersRequest()); }

v1::TrimResponse Client::Trim(bool aggressive) const {
  v1::TrimRequest request;
  request.set_aggressive(aggressive);
  return connection_->Call(&Stub::Trim, request);
}

void Client::SetBudget(int64_t bytes, const std::string& device) const {
  v1::SetBudgetRequest request;
  request.set_budget_bytes(bytes);
  request.set_device(device);
  connection_->Call(&Stub::SetBudget, request);
}

void Client::SetGcThreshold(std::optional<int64_t> bytes) const {
  v1::SetGcThresholdRequest request;
  if (bytes) request.set_threshold_bytes(*bytes);
  connection_->Call(&Stub::SetGcThreshold, request);
}

}  // namespace ballast
