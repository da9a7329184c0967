#pragma once

#include <inference/inference.pb.h>

#include <memory>

#include "core/engine/engine.h"
#include "server/rpc/exchange.h"

namespace ballast {

// The handler of ModelInfer or, if `streaming`, of one request of ModelStreamInfer.
void Infer(Engine& engine, std::shared_ptr<inference::ModelInferRequest> request, const ExchangePtr& exchange,
           bool streaming);

}  // namespace ballast
