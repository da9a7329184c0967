#include "server/config.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/formats/gguf_names.h"
#include "core/kernels/instruction_sets.h"
#include "core/os/process.h"
#include "core/os/system_limits.h"
#include "core/os/user_folders.h"

namespace ballast {
namespace {

using Form = ConfigKey::Form;

template <typename Enum>
Enum Choose(const std::string& value, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, Lowercase(Trimmed(value)));
  if (found == names.end()) FailArgument("{} is not one of {}", Quoted(value), Joined(names));
  return static_cast<Enum>(found - names.begin());
}

int64_t Count(const std::string& value, int64_t most) {
  const int64_t count = ParseInteger(value).value_or(0);
  if (count < 1 || count > most) FailArgument("{} is not a number from 1 to {}", Quoted(value), most);
  return count;
}

Path PathOf(const std::string& value) {
  if (value.empty()) FailArgument("the path is empty");
  return std::filesystem::absolute(WithHomeExpanded(value));
}

Path ExistingFolder(const std::string& value) {
  if (!std::filesystem::is_directory(PathOf(value))) FailArgument("there is no folder {}", value);
  return PathOf(value);
}

Path ModelRoot(const std::string& value) {
  Path path = PathOf(value);
  if (IsGgufName(path) && !IdentifyFile(path)) FailArgument("there is no file {}", value);
  if (!std::filesystem::is_regular_file(path)) return ExistingFolder(value);
  if (!IsGgufName(path)) FailArgument("{} is neither a folder nor a .gguf file", value);
  return path;
}

void SetUpGuard(Config& config) {
  Guard& guard = config.guard;
  if (guard.tls.certificate.empty() != guard.tls.key.empty())
    FailArgument("--tls-cert and --tls-key go together; give both");
  if (guard.tls.enabled()) {
    guard.grpc_tls.emplace(guard.tls, TlsContext::Protocol::kHttp2);
    guard.http_tls.emplace(guard.tls, TlsContext::Protocol::kHttp1);
  }
  if (guard.origins.allows_any() && guard.knows_users()) {
    FailArgument(
        "--allow-origin '*' would let any site that you visit use a daemon with no keys; name the pages, or "
        "give "
        "--api-key-file");
  }
  for (const Endpoint& endpoint : {config.listen, config.http}) {
    if (guard.keys.empty() && !guard.insecure && !endpoint.IsLoopback()) {
      FailArgument(
          "{} is not loopback, and there are no keys; give --api-key-file and --admin-key-file, or "
          "--insecure if the network is trusted",
          endpoint.ToString());
    }
  }
}

Path UsualStateFolder() {
  const std::optional<Path> folder = DefaultStateFolder();
  if (!folder) FailArgument("neither XDG_STATE_HOME nor HOME is set; give --state-dir");
  return *folder;
}

void UseDefaultBudget(Config& config) {
  const MemoryCapacity capacity = ReadMemoryCapacity(config.engine.system_root);
  config.memory = config.budget_rule.At(capacity.bytes);
  config.memory_source = "85% of " + capacity.source;
}

void UseBudget(Config& config, const std::string& value) {
  const MemoryCapacity capacity = ReadMemoryCapacity(config.engine.system_root);
  config.budget_rule.bytes = std::max<int64_t>(ParseBytes(value, capacity.bytes), 1);
  config.budget_rule.Check(capacity);
  if (const std::string_view text = Trimmed(value); text.ends_with('%'))
    config.budget_rule = {.share = ParseNumber(text.substr(0, text.size() - 1)).value_or(0) / 100};
  config.memory = std::max<int64_t>(config.budget_rule.At(capacity.bytes), 1);
  config.memory_source = "--memory";
}

// They are applied in this order, so a percentage is of what comes before it.
constexpr auto kKeys = std::to_array<ConfigKey>({
    {"models", "DIR",
     "A folder of models, a Hugging Face cache, Ollama's store or a .gguf file. Repeatable. Default: the "
     "Hugging Face cache.",
     [](Config& config, const std::string& value) {
       config.engine.model_folders.push_back(ModelRoot(value));
     },
     Form::kPathList},
    {"load-from", "DIR", "Another folder under which load calls may name a path. Repeatable.",
     [](Config& config, const std::string& value) {
       config.engine.load_folders.push_back(ExistingFolder(value));
     },
     Form::kPathList},
    {"preload", "NAME", "A model to load before reporting ready. Repeatable.",
     [](Config& config, const std::string& value) { config.preload.push_back(value); }, Form::kList},
    {"system-root", "DIR", "Where /proc and /sys are read from, for limits and pressure. Default: /.",
     [](Config& config, const std::string& value) {
       config.engine.system_root = PathOf(value);
       UseDefaultBudget(config);
     },
     Form::kPath},
    {"memory", "SIZE",
     "The most that the whole process may hold. Default: 85% of the cgroup limit, else of RAM.", UseBudget},
    {"vram", "SIZE",
     "The most that the process may hold on each GPU, its context included. Default: 90% of each.",
     [](Config& config, const std::string& value) {
       ParseBytes(value, kGiB);
       config.engine.vram = value;
     }},
    {"device", "auto|cpu|cuda|cuda:N", "Where models run. Default: on the GPUs, if there are any.",
     [](Config& config, const std::string& value) { config.engine.device = DeviceChoice::Parse(value); }},
    {"tf32", "true|false", "Whether a GPU may round f32 products' inputs to TF32. Default: true.",
     [](Config& config, const std::string& value) { config.engine.tf32 = ReadSwitch(value); }},
    {"gpu-kernels", "true|false",
     "Whether a GPU runs Ballast's own kernels, or only LibTorch's. Default: true.",
     [](Config& config, const std::string& value) { config.engine.gpu_kernels = ReadSwitch(value); }},
    {"listen", "HOST:PORT", "gRPC. Default: 127.0.0.1:8001.",
     [](Config& config, const std::string& value) { config.listen = Endpoint::Parse(value); }},
    {"http", "HOST:PORT", "The page, the HTTP APIs, /metrics, /healthz and /readyz. Default: 127.0.0.1:8002.",
     [](Config& config, const std::string& value) { config.http = Endpoint::Parse(value); }},
    {"api-key-file", "FILE", "Bearer keys, one a line, for inference and for reading reports.",
     [](Config& config, const std::string& value) {
       config.guard.keys.AddFile(PathOf(value), Access::kInference);
     },
     Form::kPath},
    {"admin-key-file", "FILE", "Bearer keys that may also load, unload and manage memory.",
     [](Config& config, const std::string& value) {
       config.guard.keys.AddFile(PathOf(value), Access::kAdmin);
     },
     Form::kPath},
    {"allow-origin", "ORIGIN", "A web page that may call the API, such as https://app.example. Repeatable.",
     [](Config& config, const std::string& value) { config.guard.origins.Add(value); }, Form::kList},
    {"tls-cert", "FILE", "A certificate chain in PEM, for TLS on both ports.",
     [](Config& config, const std::string& value) { config.guard.tls.certificate = PathOf(value); },
     Form::kPath},
    {"tls-key", "FILE", "Its private key.",
     [](Config& config, const std::string& value) { config.guard.tls.key = PathOf(value); }, Form::kPath},
    {"insecure", "",
     "With no keys, listen off loopback, though anyone who can connect may use and manage the daemon.",
     [](Config& config, const std::string& value) { config.guard.insecure = ReadSwitch(value); },
     Form::kSwitch},
    {"trust-torchscript", "",
     "Open TorchScript models (model.pt). They are code, and can do whatever the daemon can.",
     [](Config& config, const std::string& value) { config.engine.trust_torchscript = ReadSwitch(value); },
     Form::kSwitch},
    {"state-dir", "DIR",
     "Where loaded models, conversations and spilled state are kept. Default: ballast in the XDG state "
     "folder.",
     [](Config& config, const std::string& value) { config.engine.state_folder = PathOf(value); },
     Form::kPath},
    {"disk", "SIZE",
     "The most that conversations, spilled state, converted weights and tuning take there. Default: 10GiB.",
     [](Config& config, const std::string& value) { config.engine.disk = ParseBytes(value); }},
    {"activation-cache", "auto|SIZE|0",
     "The most that cached prefixes and results take. Default: a quarter of the room above the floor.",
     [](Config& config, const std::string& value) {
       config.engine.activation_cache = ParseBytesOrAuto(value, config.memory);
     }},
    {"state-cache", "auto|SIZE|0",
     "The most memory that conversations take between turns. Default: the same.",
     [](Config& config, const std::string& value) {
       config.engine.state_cache = ParseBytesOrAuto(value, config.memory);
     }},
    {"conversation-ttl", "TIME",
     "How long a conversation lasts after its last turn; 0 is for ever. Default: 24h, and then until its "
     "room is needed.",
     [](Config& config, const std::string& value) {
       config.engine.conversation_lifetime = ParseDuration(value);
     }},
    {"gc-threshold", "auto|SIZE|0",
     "Bytes freed into the allocators that trigger a trim; 0 is off. Default: a third of the smallest "
     "budget.",
     [](Config& config, const std::string& value) {
       config.engine.gc_threshold = ParseBytesOrAuto(value, config.memory);
     }},
    {"pressure-threshold", "F",
     "How full other processes may push the host, the cgroup or a GPU before it sheds. Default: 0.85.",
     [](Config& config, const std::string& value) {
       const double share = ParseNumber(value).value_or(0);
       if (share <= 0 || share > 1) FailArgument("{} is not a share above 0 and up to 1", Quoted(value));
       config.engine.pressure_threshold = share;
     }},
    {"max-request-bytes", "SIZE", "The largest request. Default: 64 MiB, or a 32nd of the budget if less.",
     [](Config& config, const std::string& value) {
       const int64_t bytes = ParseBytes(value, config.memory);
       if (bytes < kKiB || bytes > kGiB) FailArgument("{} is not from 1 KiB to 1 GiB", Quoted(value));
       config.requests.max_request_bytes = bytes;
     }},
    {"max-queue", "N", "The most requests that wait, over all connections. Default: 256.",
     [](Config& config, const std::string& value) { config.requests.max_queue = Count(value, 1'000'000); }},
    {"threads", "N",
     "Compute threads. Default: one for each physical core, within the CPU quota and affinity.",
     [](Config& config, const std::string& value) {
       config.engine.threads = static_cast<int>(Count(value, 1024));
     }},
    {"page-cache", "keep|drop", "Whether evicted weights also leave the kernel's cache. Default: keep.",
     [](Config& config, const std::string& value) {
       config.engine.page_cache = Choose<PageCache>(value, {"keep", "drop"});
     }},
    {"draft", "ngram|none", "What guesses tokens ahead for a model with `draft: auto`. Default: ngram.",
     [](Config& config, const std::string& value) {
       config.engine.drafts_by_default = Choose<int>(value, {"ngram", "none"}) == 0;
     }},
    {"instruction-set", "auto|amx|avx512-vnni|avx512|avx2|sse2|neon-dot|neon",
     "What Ballast's kernels use. Default: the best that the CPU has.",
     [](Config& config, const std::string& value) {
       if (const std::string name = Lowercase(Trimmed(value)); name != "auto")
         config.instruction_set = KnownInstructionSet(name);
     }},
    {"matmul", "auto|highway",
     "What multiplies several tokens by bf16 weights. Default: AMX, where the CPU has it.",
     [](Config& config, const std::string& value) {
       if (Lowercase(Trimmed(value)) == "aten")
         FailArgument("aten has been removed, since serving no longer loads LibTorch; use auto");
       constexpr std::array<std::optional<Bf16Products>, 2> kWays = {std::nullopt, Bf16Products::kWidened};
       config.engine.bf16 = kWays[Choose<size_t>(value, {"auto", "highway"})];
     }},
    {"stall-timeout", "TIME", "How long a client may take to send or read one message. Default: 30s.",
     [](Config& config, const std::string& value) {
       config.stall_timeout = ParseDuration(value);
       if (config.stall_timeout.count() == 0) FailArgument("it must be more than 0");
     }},
    {"drain-timeout", "TIME", "How long requests may go on after SIGTERM. Default: 30s.",
     [](Config& config, const std::string& value) { config.drain_timeout = ParseDuration(value); }},
    {"hang-timeout", "TIME",
     "How long the scheduler may stand still before the health checks fail. Default: 30s.",
     [](Config& config, const std::string& value) {
       config.hang_timeout = ParseDuration(value);
       if (config.hang_timeout < std::chrono::seconds(1)) FailArgument("it must be 1s or more");
     }},
    {"log-level", "debug|info|warning|error", "Default: info.",
     [](Config& config,
        const std::string&
            value) { config.log_level = Choose<LogLevel>(value, {"debug", "info", "warning", "error"}); }},
    {"log-format", "text|json", "Default: text.",
     [](Config& config,
        const std::string& value) { config.log_format = Choose<LogFormat>(value, {"text", "json"}); }},
});

}  // namespace

std::span<const ConfigKey> ConfigKeys() { return kKeys; }

Config Config::From(const GivenSettings& given) {
  const Settings& settings = given.settings;
  Config config;
  config.engine.model_settings = given.models;
  config.engine.threads = ReadCpuCount();
  UseDefaultBudget(config);
  for (const ConfigKey& key : kKeys) {
    const auto found = settings.find(key.name);
    if (found == settings.end()) continue;
    try {
      if (!key.is_list()) OnlyValue(found->second);
      for (const std::string& value : found->second) key.set(config, value);
    } catch (const Error& error) {
      if (given.from_file.contains(key.name))
        FailArgument("{}: key '{}': {}", given.models.file.native(), key.name, error.what());
      FailArgument("--{}: {}", key.name, error.what());
    }
  }
  if (config.engine.state_folder.empty()) config.engine.state_folder = UsualStateFolder();
  if (!settings.contains("models"))
    config.engine.model_folders = {std::filesystem::absolute(HubCacheFolder())};
  SetUpGuard(config);
  return config;
}

}  // namespace ballast
