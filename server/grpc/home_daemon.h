#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/server_context.h>

namespace ballast {

// A conversation or a tuned adapter is stored by one daemon. A router that sends a name's calls to a
// stand-in, while the name's home daemon is away, says so in the headers that docs/deployment.md describes.
// Throws kUnavailable if the request would use such state anywhere but at home: the stand-in's copy would
// give way to an older one when the home daemon came back.
void RefuseAwayFromHome(const grpc::ServerContextBase& call, const google::protobuf::Message& request);

}  // namespace ballast
