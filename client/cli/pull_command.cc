#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/hub/pull.h"
#include "core/catalog/model_description.h"
#include "core/os/system_limits.h"

namespace ballast {
namespace {

void CheckServable(const Path& outline) {
  MemoryManager memory(ReadMemoryCapacity().bytes);
  const ModelDescription description(outline, {}, memory);
}

}  // namespace

void AddPullCommand(CLI::App& app, const GlobalOptions& global) {
  CLI::App* command =
      app.add_subcommand("pull", "Download a model into the Hugging Face cache; needs no daemon");
  const CLI::Option* name =
      command->add_option("REPO", "As in org/name, or org/name:Q4_K_M for one of its GGUFs")->required();
  const auto revision = std::make_shared<std::string>("main");
  command->add_option("--revision", *revision, "A branch, a tag or a commit")->capture_default_str();
  const CLI::Option* as_main =
      command->add_flag("--as-main", "Make that revision the one that is served under the name REPO");
  command->callback([&global, name, revision, as_main] {
    const Hub hub = Hub::FromEnvironment();
    ProgressBar bar;
    const Pulled pulled =
        Pull(hub, name->as<std::string>(), *revision,
             {.check_gguf = CheckServable, .on_progress = std::bind_front(&ProgressBar::Show, &bar)});
    if (!pulled.unreachable.empty()) std::cerr << pulled.unreachable << "; using the copy in the cache\n";
    if (*as_main) PointMainAt(hub, pulled.name.repository, pulled.commit);
    if (global.json) {
      std::cout << nlohmann::json{{"model", pulled.name.Text()},
                                  {"commit", pulled.commit},
                                  {"path", pulled.path.native()},
                                  {"bytes", pulled.bytes}}
                << '\n';
    } else {
      std::cout << Format("pulled {} ({}); serve it with {}\n", pulled.name.Text(), FormatBytes(pulled.bytes),
                          *revision == "main" || *as_main ? "ballastd --models " + hub.cache.native()
                                                          : "ballast load NAME " + pulled.path.native());
    }
  });
}

}  // namespace ballast
