#include "server/grpc/home_daemon.h"

#include <ballast/v1/ballast.pb.h>
#include <inference/inference.pb.h>

#include <optional>
#include <string>
#include <string_view>

#include "core/base/error.h"

namespace ballast {
namespace {

std::optional<std::string_view> RouterHeader(const grpc::ServerContextBase& call, const char* name) {
  const auto found = call.client_metadata().find(name);
  if (found == call.client_metadata().end()) return std::nullopt;
  return std::string_view(found->second.data(), found->second.size());
}

bool NamesSequence(const inference::ModelInferRequest& request) {
  const auto found = request.parameters().find("sequence_id");
  if (found == request.parameters().end()) return false;
  const inference::InferParameter& id = found->second;
  return id.int64_param() != 0 || id.uint64_param() != 0 || !id.string_param().empty();
}

// The model or adapter whose stored state the request reads or writes. Empty if there is none.
std::string_view NameWithStoredState(const google::protobuf::Message& request) {
  using google::protobuf::DynamicCastMessage;
  if (const auto* in = DynamicCastMessage<v1::GenerateRequest>(&request); in && in->has_conversation())
    return in->model();
  if (const auto* in = DynamicCastMessage<inference::ModelInferRequest>(&request); in && NamesSequence(*in))
    return in->model_name();
  if (const auto* in = DynamicCastMessage<v1::ListConversationsRequest>(&request)) return in->model();
  if (const auto* in = DynamicCastMessage<v1::DeleteConversationRequest>(&request)) return in->model();
  if (const auto* in = DynamicCastMessage<v1::UploadTuningDataRequest>(&request)) return in->output();
  if (const auto* in = DynamicCastMessage<v1::TuneRequest>(&request)) return in->output();
  return {};
}

}  // namespace

void RefuseAwayFromHome(const grpc::ServerContextBase& call, const google::protobuf::Message& request) {
  const std::optional<std::string_view> home = RouterHeader(call, "ballast-home");
  if (!home) return;
  const std::string_view name = NameWithStoredState(request);
  if (name.empty()) return;
  if (RouterHeader(call, "ballast-name-bin") != name) {
    Fail(ErrorCode::kFailedPrecondition,
         "the router did not place this call by the name {}, so it may not be at the daemon that stores what "
         "it "
         "needs; send it uncompressed, and use one stream for each model",
         Quoted(name));
  }
  if (RouterHeader(call, "ballast-daemon") != home) {
    Fail(ErrorCode::kUnavailable,
         "the conversations and tuning of {} are stored by daemon {}, which is away; try again when it is "
         "back",
         Quoted(name), Quoted(*home));
  }
}

}  // namespace ballast
