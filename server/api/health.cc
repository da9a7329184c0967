#include "server/api/health.h"

#include <grpc/health/v1/health.pb.h>

#include <algorithm>

namespace ballast {
namespace {

constexpr std::string_view kHealthService = "grpc.health.v1.Health";

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

bool Exists(const MethodTable& methods, const HealthCheckRequest& request) {
  return request.service().empty() || std::ranges::count(methods.services(), request.service()) > 0;
}

HealthCheckResponse Answer(bool exists, bool ready) {
  HealthCheckResponse reply;
  reply.set_status(ready ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING);
  if (!exists) reply.set_status(HealthCheckResponse::SERVICE_UNKNOWN);
  return reply;
}

}  // namespace

void Health::AddMethods(MethodTable& methods) {
  methods.Add<HealthCheckRequest>(kHealthService, "Check", kHealthCheck,
                                  [this, &methods](const auto& request, const ExchangePtr& exchange) {
                                    if (!Exists(methods, *request))
                                      Fail(ErrorCode::kNotFound, "there is no service {}",
                                           Quoted(request->service()));
                                    exchange->SendAndFinish(Answer(true, ready()));
                                  });
  methods.Add<HealthCheckRequest>(kHealthService, "Watch", {.access = Access::kOpen},
                                  [this, &methods](const auto& request, const ExchangePtr& exchange) {
                                    Watch(exchange, Exists(methods, *request));
                                  });
}

void Health::Watch(const ExchangePtr& exchange, bool known) {
  const std::scoped_lock lock(mutex_);
  if (phase_ == Phase::kStopping) throw StoppingError();
  std::erase_if(watchers_, [](const auto& watcher) { return watcher.first->Cancelled(); });
  exchange->HoldBody({});  // It may last for ever, and needs its request no more.
  exchange->Send(Answer(known, ready()));
  watchers_.emplace_back(exchange, known);
}

void Health::SetStuck(bool stuck) {
  if (stuck_.exchange(stuck) != stuck) Enter(phase_);
}

void Health::Enter(Phase phase) {
  const std::scoped_lock lock(mutex_);
  phase_ = phase;
  for (const auto& [exchange, known] : watchers_) {
    if (known) exchange->Send(Answer(true, ready()));
    if (phase == Phase::kStopping) exchange->Finish(StoppingError());
  }
  if (phase == Phase::kStopping) watchers_.clear();
}

}  // namespace ballast
