#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/hub/pull.h"
#include "core/catalog/model_description.h"
#include "core/catalog/sentence_pooling.h"
#include "core/families/families.h"
#include "core/formats/model_files.h"
#include "core/os/system_limits.h"

namespace ballast {
namespace {

struct PullOptions {
  std::vector<std::string> names;
  std::string revision = "main";
  bool as_main = false;
  bool force = false;
};

void CheckConfiguration(const Path& folder, MemoryManager& memory) {
  if (IdentifyFile(folder / kAdapterConfigFile)) return;  // An adapter has its base's network.
  const bool pooled = IdentifyFile(folder / kModulesFile) &&
                      SentencePooling::IsPooled(JsonValue::Read(folder / kModulesFile, memory));
  DescribeNetwork(JsonValue::Read(folder / kConfigFile, memory), pooled);
}

void CheckServable(const std::string& name, const Path& model, PullHooks::Part part) {
  MemoryManager memory(ReadMemoryCapacity().bytes);
  try {
    if (part == PullHooks::Part::kConfiguration) {
      CheckConfiguration(model, memory);
    } else {
      const ModelDescription description(model, {}, memory);
    }
  } catch (const Error& error) {
    Fail(error.code(),
         "{}. Ballast cannot serve it; choose another, or download it for other tools with `ballast pull "
         "--force {}`",
         error.what(), name);
  }
}

Pulled PullOne(const std::string& name, const PullOptions& options) {
  const Hub hub = Hub::FromEnvironment();
  ProgressBar bar;
  PullHooks hooks{.on_progress = std::bind_front(&ProgressBar::Show, &bar)};
  if (!options.force) hooks.check = std::bind_front(CheckServable, name);
  Pulled pulled = Pull(hub, name, options.revision, hooks);
  if (!pulled.unreachable.empty()) std::cerr << pulled.unreachable << "; using the copy in the cache\n";
  if (options.as_main) PointMainAt(hub, pulled.name.repository, pulled.commit);
  return pulled;
}

void PrintPulled(const Pulled& pulled, const PullOptions& options, bool json) {
  if (json) {
    std::cout << nlohmann::json{{"model", pulled.name.Text()},
                                {"commit", pulled.commit},
                                {"path", pulled.path.native()},
                                {"bytes", pulled.bytes}};
  } else {
    std::cout << Format("pulled {} ({})", pulled.name.Text(), FormatBytes(pulled.bytes));
    if (options.revision != "main" && !options.as_main)
      std::cout << "; serve it with ballast load NAME " << pulled.path.native();
  }
  std::cout << '\n' << std::flush;
}

// One that fails does not keep the others from being pulled.
void PullAll(const PullOptions& options, bool json) {
  std::vector<std::string_view> failed;
  for (const std::string& name : options.names) {
    try {
      PrintPulled(PullOne(name, options), options, json);
    } catch (const Error& error) {
      if (options.names.size() == 1) throw;
      std::cerr << "ballast: " << Printable(error.what()) << '\n';
      failed.push_back(name);
    }
  }
  if (!failed.empty()) FailFile("not pulled: {}", Joined(failed));
}

}  // namespace

void PullQuietly(const std::string& name) { PullOne(name, {}); }

void AddPullCommand(CLI::App& app, const GlobalOptions& global) {
  const auto options = std::make_shared<PullOptions>();
  CLI::App* command =
      app.add_subcommand("pull", "Download models into the Hugging Face cache; needs no daemon");
  command->add_option("REPO", options->names, "As in org/name, or org/name:Q4_K_M for one of its GGUFs")
      ->required();
  command->add_option("--revision", options->revision, "A branch, a tag or a commit")->capture_default_str();
  command->add_flag("--as-main", options->as_main,
                    "Make that revision the one that is served under the name REPO");
  command->add_flag("--force", options->force, "Download it even if Ballast cannot serve it");
  command->callback([&global, options] { PullAll(*options, global.json); });
}

}  // namespace ballast
