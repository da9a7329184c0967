// Drives an Engine with no transport: a JSON command on each line of standard input, and a JSON reply to
// each. The first line has the engine's options.

#include <nlohmann/json.hpp>

#include <future>
#include <iostream>
#include <list>

#include "core/base/base64.h"
#include "core/base/log.h"
#include "core/engine/engine.h"
#include "core/estimate/torch_bytes.h"

namespace ballast {
namespace {

using Json = nlohmann::json;

struct Outcome final : Caller {
  void Finish(std::optional<Error> error) override { promise.set_value(std::move(error)); }
  void Await() {
    if (const std::optional<Error> error = promise.get_future().get()) throw Error(*error);
  }

  std::promise<std::optional<Error>> promise;
};

void Await(const std::function<void(const Engine::CallerPtr&)>& request) {
  const auto outcome = std::make_shared<Outcome>();
  request(outcome);
  outcome->Await();
}

// The prompts run at once.
Json Generate(Engine& engine, const Json& command) {
  const auto replies = std::make_shared<std::vector<Json>>(command["prompts"].size());
  std::vector<std::shared_ptr<Outcome>> outcomes;
  const auto seconds_until = [start = Clock::now()](Clock::time_point time) {
    return std::chrono::duration<double>(time - start).count();
  };
  for (const Json& prompt : command["prompts"]) {
    const size_t index = outcomes.size();
    engine.Generate({.model = {command["model"]},
                     .ids = prompt,
                     .max_tokens = command["max_tokens"].get<int64_t>(),
                     .sampling = {.temperature = 0},
                     .ignore_eos = true,
                     .want_logits = command["logits"]},
                    outcomes.emplace_back(std::make_shared<Outcome>()),
                    [replies, index, seconds_until](const GeneratedPiece& piece) {
                      (*replies)[index] = {{"ids", piece.ids},
                                           {"logits", piece.logits},
                                           {"cached_tokens", piece.cached_tokens},
                                           {"first_token_seconds", seconds_until(piece.first_token_time)},
                                           {"seconds", seconds_until(Clock::now())}};
                    });
  }
  for (const auto& outcome : outcomes) outcome->Await();
  return *replies;
}

Json Report(const MemoryReport& report) {
  Json reply = {{"peak_resident", report.peak_resident_bytes},
                {"resident", report.resident_bytes},
                {"torch_bytes", TorchBytes()}};
  for (const DeviceMemory& device : report.devices) {
    Json& out = reply[device.budget.name] = {{"limit", device.limit()},
                                             {"standing", device.committed_for(Lifetime::kStanding)},
                                             {"paged_in", 0},
                                             {"resident", 0}};
    for (size_t i = 0; i < kPurposeNames.size(); ++i) {
      out["used"][kPurposeNames[i]] = device.ledger.accounts()[i].used();
      out["peak"][kPurposeNames[i]] = device.ledger.accounts()[i].peak;
    }
  }
  for (const ModelPaging& model : report.models) {
    Json& sums = reply[report.devices[model.device].budget.name];
    sums["paged_in"] = sums["paged_in"].get<int64_t>() + model.paged_in;
    sums["resident"] = sums["resident"].get<int64_t>() + model.resident;
  }
  for (const GpuReport& gpu : report.gpus)
    reply[report.devices[gpu.device].budget.name].update(
        {{"reserved", gpu.allocator.reserved}, {"out_of_memory", gpu.out_of_memory}});
  return reply;
}

Json Obey(Engine& engine, const Json& command) {
  const std::string verb = command["do"];
  if (verb == "generate") return Generate(engine, command);
  if (verb == "report") return Report(engine.Totals());
  Json reply;
  Await([&](const Engine::CallerPtr& caller) {
    if (verb == "embed") {
      engine.Embed({.model = {command["model"]},
                    .ids = command["ids"],
                    .lengths = command["lengths"],
                    .attention_mask = command["mask"],
                    .want_hidden_states = true},
                   caller, [&](const Embeddings& embeddings) { reply = embeddings.hidden_states; });
    } else if (verb == "load") {
      engine.Load(command["model"], command["path"].get<std::string>(), command["options"], caller,
                  [&](const ModelDetails& details) {
                    reply["device"] = details.listing.device;
                    for (const TensorForm& input : details.inputs) reply["inputs"].push_back(input.name);
                  });
    } else if (verb == "infer") {
      const TensorData input{command["input"], ElementType::kF32, command["shape"],
                             DecodeBase64(command["data"].get<std::string>()).value_or("")};
      engine.Infer({.model = {command["model"]}, .inputs = {input}}, caller, [&](const Inference& inference) {
        const TensorData& output = inference.outputs.front();
        reply = {{"shape", output.shape}, {"data", EncodeBase64(output.bytes)}};
      });
    } else if (verb == "upload") {
      engine.UploadTuningData(command["output"], 0, command["data"], caller);
    } else if (verb == "tune") {
      engine.Tune({.model = command["model"],
                   .output = command["output"],
                   .settings = {.steps = command["steps"].get<int64_t>(),
                                .truncate = true,
                                .learning_rate = command["learning_rate"],
                                .precision = command["precision"]},
                   .overwrite = true},
                  caller, [&](const TuneProgress& progress) {
                    if (progress.stage == TuneProgress::Stage::kTraining)
                      reply.push_back({{"loss", progress.last.loss}, {"seconds", progress.last.seconds}});
                  });
    } else {
      engine.Unload(command["model"], caller);
    }
  });
  return reply;
}

void Serve() {
  std::string line;
  std::getline(std::cin, line);
  const Json options = Json::parse(line);
  Engine engine({.load_folders = {"/"},
                 .state_folder = options["state"].get<std::string>(),
                 .device = DeviceChoice::Parse(options["device"].get<std::string>()),
                 .vram = options["vram"],
                 .tf32 = options["tf32"],
                 .threads = ReadCpuCount(),
                 .activation_cache = options["caches"] ? std::nullopt : std::optional<int64_t>(0)});
  const int64_t floor = engine.Calibrate({}, 0);
  engine.Start({.bytes = floor + options["memory_above_floor"].get<int64_t>()});
  std::cout << Json{{"result", floor}} << '\n' << std::flush;
  while (std::getline(std::cin, line)) {
    Json reply;
    try {
      reply["result"] = Obey(engine, Json::parse(line));
    } catch (const Error& error) {
      reply["error"] = error.what();
    }
    std::cout << reply << '\n' << std::flush;
  }
}

}  // namespace

}  // namespace ballast

int main() {
  try {
    ballast::ConfigureLog(ballast::LogLevel::kInfo, ballast::LogFormat::kText);
    ballast::Engine::PrepareProcess();
    ballast::Serve();
    return 0;
  } catch (...) {
    ballast::LogLine(ballast::LogLevel::kError, ballast::CurrentError().what());
    return 1;
  }
}
