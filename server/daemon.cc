#include "server/daemon.h"

#include <csignal>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/kernels/instruction_sets.h"
#include "core/os/process.h"
#include "core/os/system_limits.h"
#include "server/api/agents/agents.h"
#include "server/api/ballast/memory_service.h"
#include "server/api/ballast/services.h"
#include "server/api/openai/openai.h"
#include "server/api/page/page.h"
#include "server/api/reflection.h"
#include "server/api/triton/triton_routes.h"
#include "server/api/triton/triton_service.h"
#include "server/command_line.h"
#include "server/config.h"
#include "server/grpc/grpc_server.h"
#include "server/grpc/library_log.h"
#include "server/http/http_server.h"
#include "server/stats/metrics.h"

namespace ballast {
namespace {

constexpr auto kWatchInterval = std::chrono::milliseconds(250);

// Holds SIGTERM, SIGINT and SIGHUP, in this thread and those it starts, until they are asked for.
class Signals {
 public:
  explicit Signals(Guard& guard) : guard_(guard) {
    sigemptyset(&signals_);
    for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals_, signal);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes is then an error, like a full disk.
  }

  // Whether it is told to stop, within a `wait` of under a second. SIGHUP reloads the guard.
  bool Stops(std::chrono::nanoseconds wait = {}) const {
    const timespec timeout{.tv_nsec = wait.count()};
    const int signal = sigtimedwait(&signals_, nullptr, &timeout);
    if (signal == SIGHUP) guard_.Reload();
    return signal == SIGTERM || signal == SIGINT;
  }

 private:
  Guard& guard_;
  sigset_t signals_{};
};

// Returns when it is told to stop, or has lost a GPU. It counts its own waits and not the clock's time, so a
// daemon that has been paused is not taken for stuck.
void WatchScheduler(const Config& config, const Engine& engine, Health& health, const Signals& signals) {
  std::chrono::nanoseconds worked = engine.WorkTime();
  for (std::chrono::milliseconds still{}; !signals.Stops(kWatchInterval);) {
    if (const std::optional<std::string> loss = engine.LostGpu()) {
      LogLine(LogLevel::kError, *loss);
      health.SetStuck(true);
      return;
    }
    const std::chrono::nanoseconds before = std::exchange(worked, engine.WorkTime());
    still = worked == before ? still + kWatchInterval : std::chrono::milliseconds();
    const bool stuck = still >= config.hang_timeout;
    if (stuck && health.live())
      Log(LogLevel::kWarning,
          "the scheduler has made no progress for --hang-timeout, so the health checks fail");
    if (!stuck && !health.live()) Log(LogLevel::kInfo, "the scheduler is making progress again");
    health.SetStuck(stuck);
  }
}

void CheckBudget(const Config& config, int64_t least) {
  if (config.memory < least) {
    Fail(ErrorCode::kResourceExhausted,
         "a budget of {} ({}) is under the floor measured here, for the libraries, the weight window and one "
         "request; use --memory {}MiB or more",
         FormatBytes(config.memory), config.memory_source, CeilDiv(least + Allowances::kFloorNoise, kMiB));
  }
}

void Drain(const Config& config, GrpcServer& grpc, HttpServer& http, const Signals& signals) {
  Log(LogLevel::kInfo, "stopping once the requests in flight have finished; signal again to end them");
  grpc.Drain();
  http.Drain();
  const Clock::time_point deadline = Clock::now() + config.drain_timeout;
  constexpr auto kInterval = std::chrono::milliseconds(50);
  for (bool grpc_idle = false; !(grpc_idle = grpc.AwaitIdle(kInterval)) || !http.idle();) {
    if (grpc_idle) std::this_thread::sleep_for(kInterval);
    if (Clock::now() < deadline && !signals.Stops()) continue;
    Log(LogLevel::kWarning, "ending the requests that are left");
    return;
  }
}

// Whatever holds a request lets go of it before the server that it came from ends.
struct Shutdown {
  ~Shutdown() {
    EndWatches();
    engine.Stop();
  }

  void EndWatches() const {
    health.Enter(Health::Phase::kStopping);
    memory.Stop();
    engine.EndTuning();
  }

  Health& health;
  MemoryService& memory;
  Engine& engine;
};

void RunDaemon(Config config) {
  const Signals signals(config.guard);
  CaptureLibraryLogs();
  Descriptor listener = config.listen.Listen();
  if (!config.instruction_set.empty()) UseInstructionSet(config.instruction_set);
  Engine engine(config.engine);
  // A budget too small to hold even a connection is measured all the same, to say what would do.
  const int64_t provisional = std::max(config.memory, 64 * kMiB);
  const auto allowances = [&config](int64_t budget) { return Allowances(budget, config.requests); };
  Admission admission(allowances(provisional), config.requests.max_queue, engine.memory());
  RequestStats stats([&engine](std::string_view name) { return engine.HasSeen(name); });
  Health health;

  MethodTable methods;
  AddBallastService(methods, engine);
  AddInferenceService(methods, engine);
  AddSpanService(methods, engine);
  AddEstimateService(methods, engine);
  AddTuningService(methods, engine);
  AddTritonService(methods, engine, health, stats);
  health.AddMethods(methods);
  AddReflectionService(methods);
  MemoryService memory_service(methods, engine, stats);
  GrpcServer grpc(
      methods, config.guard, admission, stats, [&engine] { engine.Wake(); }, config.stall_timeout);
  const Shutdown shutdown{health, memory_service, engine};

  const auto metrics = [&] { return RenderMetrics(engine.Totals(), stats.Snapshot()); };
  metrics();
  grpc.WarmUp(Format("/{}/GetMemory", kBallastService));
  const int64_t least =
      engine.Calibrate({.bytes_at = [&](int64_t budget) { return allowances(budget).admission(); },
                        .follow = [&](int64_t budget) { admission.Resize(allowances(budget)); }},
                       provisional);
  CheckBudget(config, least);
  engine.Start(config.budget_rule);

  HttpRoutes routes;
  AddOpenAiRoutes(routes, engine);
  AddAgentRoutes(routes, engine);
  AddTritonRoutes(routes, engine, stats);
  AddPageFiles(routes);
  AddPageRoutes(routes, engine, memory_service);
  HttpServer http(config.http, {config.guard, admission, stats, routes, [&health] { return health.live(); },
                                [&health] { return health.ready(); }, metrics, [&engine] { engine.Wake(); },
                                config.stall_timeout});
  grpc.Open(std::move(listener));
  Log(LogLevel::kInfo, "listening for gRPC on {} and HTTP on {}, with a budget of {} ({})",
      config.listen.ToString(), config.http.ToString(), FormatBytes(config.memory), config.memory_source);
  if (!config.guard.keys.empty() && !config.guard.tls.enabled() &&
      !(config.listen.IsLoopback() && config.http.IsLoopback()))
    Log(LogLevel::kWarning,
        "keys and prompts cross the network in the clear; give --tls-cert and --tls-key unless it is "
        "trusted");
  for (const std::string& name : config.preload) {
    if (signals.Stops()) return;
    try {
      engine.Preload(name);
    } catch (const Error& error) {
      Fail(error.code(), "--preload {}: {}", name, error.what());
    }
  }
  health.Enter(Health::Phase::kReady);
  Log(LogLevel::kInfo, "ready");

  WatchScheduler(config, engine, health, signals);
  shutdown.EndWatches();
  Drain(config, grpc, http, signals);
  engine.Stop();  // While the HTTP server can still tell its clients.
  if (const std::optional<std::string> loss = engine.LostGpu()) throw Error(ErrorCode::kUnavailable, *loss);
}

}  // namespace

int DaemonMain(int argc, char** argv, const std::function<void(EngineOptions&)>& adjust) {
  ConfigureLog(LogLevel::kInfo, LogFormat::kText);
  try {
    EvictLibraryCode();  // The loader has read several MiB of symbols and relocations that nothing reads
                         // again.
    Engine::PrepareProcess();
    const std::optional<GivenSettings> settings = GatherSettings(argc, argv);
    if (!settings) return 0;
    Config config = Config::From(*settings);
    if (adjust) adjust(config.engine);
    ConfigureLog(config.log_level, config.log_format);
    RunDaemon(std::move(config));
    Log(LogLevel::kInfo, "stopped");
    return 0;
  } catch (...) {
    LogLine(LogLevel::kError, CurrentError().what());
    return 1;
  }
}

}  // namespace ballast
