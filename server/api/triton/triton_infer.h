#pragma once

#include <inference/inference.pb.h>

#include <functional>
#include <memory>

#include "core/engine/engine.h"
#include "server/grpc/exchange.h"

namespace ballast {

// Where the replies to one request go, over either transport.
struct InferChannel {
  std::shared_ptr<AdmittedRequest> exchange;
  std::function<void(inference::ModelInferResponse reply, bool last)> send;
  bool streams = false;       // A generator may send a reply for each token.
  bool keeps_pieces = false;  // Those replies wait in memory that the job is to charge for.
};

// It throws, or sees that the exchange gets finished.
void Infer(Engine& engine, std::shared_ptr<inference::ModelInferRequest> request, InferChannel channel);

// For ModelInfer, and for one request of ModelStreamInfer.
InferChannel UnaryChannel(const ExchangePtr& exchange);
InferChannel StreamChannel(const ExchangePtr& exchange);

// Makes a failure of one request of ModelStreamInfer a reply, so that the stream and its other requests go
// on.
void ReplyToErrorsInStream(const google::protobuf::Message& request, Exchange& exchange);

}  // namespace ballast
