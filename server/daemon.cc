#include "server/daemon.h"

#include <csignal>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/os/system_limits.h"
#include "server/http_server.h"
#include "server/rpc/grpc_server.h"
#include "server/rpc/library_log.h"
#include "server/services/services.h"
#include "server/stats/metrics.h"

namespace ballast {
namespace {

// Holds SIGTERM and SIGINT, in this thread and those it starts, until they are asked for.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
  }

  void Await() const {
    int signal = 0;
    sigwait(&signals_, &signal);
  }

  bool Arrived() const {
    const timespec no_wait{};
    return sigtimedwait(&signals_, nullptr, &no_wait) > 0;
  }

 private:
  sigset_t signals_{};
};

int64_t AdmissionBytes(const Config& config, int64_t budget) {
  const AdmissionLimits limits = config.LimitsAt(budget);
  return limits.PeerBytes() + limits.BodyBytes();
}

// `floor` includes what admission has set aside, which itself grows with the budget.
void CheckBudget(const Config& config, int64_t floor, int64_t admission_bytes) {
  const auto enough = [&](int64_t budget) {
    return budget >= floor - admission_bytes + AdmissionBytes(config, budget);
  };
  if (!enough(config.memory)) {
    int64_t least = RoundUp(config.memory, kMiB);
    while (!enough(least)) least += kMiB;
    constexpr int64_t kNoise = 4 * kMiB;  // Between one start's measurement and the next.
    Fail(ErrorCode::kResourceExhausted,
         "a budget of {} ({}) is under the floor measured here, for the libraries, the weight window and one "
         "request; use --memory {}MiB or more",
         FormatBytes(config.memory), config.memory_source, (least + kNoise) / kMiB);
  }
  if (const MemoryCapacity capacity = ReadMemoryCapacity(); config.memory > capacity.bytes) {
    Log(LogLevel::kWarning,
        "the budget of {} is more than {}, {}, so it cannot keep the daemon from being killed",
        FormatBytes(config.memory), capacity.source, FormatBytes(capacity.bytes));
  }
}

void Drain(const Config& config, GrpcServer& grpc, const StopSignals& signals) {
  Log(LogLevel::kInfo, "stopping once the requests in flight have finished; signal again to end them");
  grpc.Drain();
  const Clock::time_point deadline = Clock::now() + config.drain_timeout;
  while (!grpc.AwaitIdle(std::chrono::milliseconds(50))) {
    if (Clock::now() < deadline && !signals.Arrived()) continue;
    Log(LogLevel::kWarning, "ending the requests that are left");
    return;
  }
}

// Whatever holds a request lets go of it before the server that it came from ends.
struct Shutdown {
  ~Shutdown() {
    health.Enter(Health::Phase::kStopping);
    engine.Stop();
  }

  Health& health;
  Engine& engine;
};

}  // namespace

void RunDaemon(Config config) {
  const StopSignals signals;
  CaptureLibraryLogs();
  Descriptor listener = config.listen.Listen();
  Engine engine(config.engine);
  // A budget too small to hold even a connection is measured all the same, to say what would do.
  const int64_t provisional = std::max(config.memory, 64 * kMiB);
  Admission admission(config.LimitsAt(provisional), engine.memory());
  RequestStats stats([&engine](std::string_view name) { return engine.HasSeen(name); });
  Health health;

  MethodTable methods;
  AddBallastService(methods, engine);
  AddTritonService(methods, engine, health, stats);
  AddReflectionService(methods);
  health.AddMethods(methods);
  GrpcServer grpc(methods, admission, stats, [&engine] { engine.Wake(); }, config.stall_timeout);
  const Shutdown shutdown{health, engine};

  const auto metrics = [&] { return RenderMetrics(engine.Report(), stats.Snapshot()); };
  metrics();
  grpc.WarmUp(Format("/{}/GetMemory", kBallastService));
  CheckBudget(config, engine.Calibrate(), AdmissionBytes(config, provisional));
  engine.SetBudget(config.memory);

  const HttpServer http(config.http, [&health] { return health.ready(); }, metrics);
  grpc.Open(std::move(listener));
  Log(LogLevel::kInfo, "listening for gRPC on {} and HTTP on {}, with a budget of {} ({})",
      config.listen.ToString(), config.http.ToString(), FormatBytes(config.memory), config.memory_source);
  for (const std::string& name : config.preload) {
    if (signals.Arrived()) return;
    try {
      engine.Preload(name);
    } catch (const Error& error) {
      Fail(error.code(), "--preload {}: {}", name, error.what());
    }
  }
  health.Enter(Health::Phase::kReady);
  Log(LogLevel::kInfo, "ready");

  signals.Await();
  health.Enter(Health::Phase::kStopping);
  Drain(config, grpc, signals);
}

}  // namespace ballast
