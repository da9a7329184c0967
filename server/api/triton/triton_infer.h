#pragma once

#include <inference/inference.pb.h>

#include <memory>

#include "core/engine/engine.h"
#include "server/grpc/exchange.h"

namespace ballast {

// The handler of ModelInfer or, if `streaming`, of one request of ModelStreamInfer.
void Infer(Engine& engine, std::shared_ptr<inference::ModelInferRequest> request, const ExchangePtr& exchange,
           bool streaming);

// Makes a failure of one request of ModelStreamInfer a reply, so that the stream and its other requests go
// on.
void ReplyToErrorsInStream(const google::protobuf::Message& request, Exchange& exchange);

}  // namespace ballast
