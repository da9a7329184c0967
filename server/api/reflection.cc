#include "server/api/reflection.h"

#include <google/protobuf/descriptor.pb.h>
#include <grpc/reflection/v1/reflection.pb.h>

namespace ballast {
namespace {

constexpr std::string_view kReflectionService = "grpc.reflection.v1.ServerReflection";

using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;

ServerReflectionResponse Reflect(const MethodTable& methods, const ServerReflectionRequest& request) {
  const google::protobuf::DescriptorPool& pool = *google::protobuf::DescriptorPool::generated_pool();
  if (request.ByteSizeLong() > kKiB) FailArgument("the reflection request is longer than any name");
  ServerReflectionResponse reply;
  reply.set_valid_host(request.host());
  *reply.mutable_original_request() = request;

  const google::protobuf::FileDescriptor* file = nullptr;
  if (request.has_file_by_filename()) file = pool.FindFileByName(request.file_by_filename());
  if (request.has_file_containing_symbol()) {
    const std::string& symbol = request.file_containing_symbol();
    file = pool.FindFileContainingSymbol(symbol);
    // The pool finds a method only once its file has been built.
    if (file == nullptr && pool.FindServiceByName(symbol.substr(0, symbol.rfind('.'))) != nullptr)
      file = pool.FindFileContainingSymbol(symbol);
  }

  if (file != nullptr) {
    // None of the services' files imports another.
    google::protobuf::FileDescriptorProto description;
    file->CopyTo(&description);
    file->CopyJsonNameTo(&description);
    reply.mutable_file_descriptor_response()->add_file_descriptor_proto(description.SerializeAsString());
  } else if (request.has_list_services()) {
    for (const std::string& service : methods.services())
      reply.mutable_list_services_response()->add_service()->set_name(service);
  } else if (request.has_all_extension_numbers_of_type() &&
             pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
    reply.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else {
    reply.mutable_error_response()->set_error_code(grpc::NOT_FOUND);
    reply.mutable_error_response()->set_error_message("there is no such file, symbol or extension");
  }
  return reply;
}

}  // namespace

void AddReflectionService(MethodTable& methods) {
  methods.Add<ServerReflectionRequest>(kReflectionService, "ServerReflectionInfo",
                                       {.access = Access::kInference, .client_streams = true},
                                       [&methods](const auto& request, const ExchangePtr& exchange) {
                                         exchange->SendAndFinish(Reflect(methods, *request));
                                       });
  methods.AddAlias("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
                   Format("/{}/ServerReflectionInfo", kReflectionService));
}

}  // namespace ballast
