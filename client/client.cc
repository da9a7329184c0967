#include "client/client.h"

#include <ballast/v1/ballast.grpc.pb.h>
#include <grpcpp/create_channel.h>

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
    case grpc::UNIMPLEMENTED:
      return ErrorCode::kUnimplemented;
    default:
      return ErrorCode::kInternal;
  }
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& server) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // An http_proxy that is meant for downloads would take calls to the daemon too.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(server, grpc::InsecureChannelCredentials(), arguments);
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
    if (timeout) context.set_deadline(std::chrono::system_clock::now() + *timeout);
  }

  void Check(const grpc::Status& status) const {
    if (status.ok()) return;
    if (status.error_code() == grpc::UNAVAILABLE &&
        channel->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
      Fail(ErrorCode::kUnavailable, "cannot reach ballastd at {}; is it running there? ({})", server,
           status.error_message());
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

  std::string server;
  std::optional<std::chrono::milliseconds> timeout;
  std::shared_ptr<grpc::Channel> channel = OpenChannel(server);
  Stub stub{channel};
};

Client::Client(const std::string& server, std::optional<std::chrono::milliseconds> timeout)
    : connection_(std::make_unique<Connection>(server, timeout)) {}

Client::~Client() = default;

v1::GenerateResponse Client::Generate(const v1::GenerateRequest& request,
                                      const PieceHandler& on_piece) const {
  grpc::ClientContext context;
  connection_->Prepare(context);
  const auto reader = connection_->stub.Generate(&context, request);
  v1::GenerateResponse whole;
  std::string text;
  bool wanted = true;
  for (v1::GenerateResponse piece; wanted && reader->Read(&piece);) {
    text += piece.text();
    whole.MergeFrom(piece);
    wanted = !on_piece || on_piece(piece);
  }
  if (wanted) connection_->Check(reader->Finish());  // Else the context's end cancels the call.
  if (whole.has_text()) whole.set_text(std::move(text));
  return whole;
}

v1::EmbedResponse Client::Embed(const v1::EmbedRequest& request) const {
  return connection_->Call(&Stub::Embed, request);
}
v1::ListModelsResponse Client::List() const {
  return connection_->Call(&Stub::ListModels, v1::ListModelsRequest());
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
v1::GetMemoryResponse Client::Memory() const {
  return connection_->Call(&Stub::GetMemory, v1::GetMemoryRequest());
}

}  // namespace ballast
