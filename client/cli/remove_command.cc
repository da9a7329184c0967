#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/local_daemon.h"
#include "client/hub/removal.h"
#include "core/base/units.h"
#include "core/catalog/derived_names.h"
#include "core/os/user_folders.h"

namespace ballast {
namespace {

struct RemoveOptions {
  std::vector<std::string> names;
  std::string state_folder;
  bool yes = false;
};

void ConfirmRemovals(const std::vector<Removal>& removals, const Path& cache) {
  if (isatty(STDIN_FILENO) == 0)
    FailArgument("other tools may use these files too, and there is no terminal to ask on; give --yes");
  std::cerr << Format("Other tools that use {} will have to download these again:\n",
                      Printable(cache.native()));
  for (const Removal& removal : removals)
    std::cerr << Format("  {} ({})\n", Printable(removal.name().Text()), FormatBytes(removal.bytes()));
  std::cerr << "Delete them? [y/N] ";
  std::string line;
  std::getline(std::cin, line);
  if (const std::string answer = Lowercase(Trimmed(line)); answer != "y" && answer != "yes")
    Fail(ErrorCode::kCancelled, "nothing has been deleted");
}

// Returns the bytes that it has freed.
int64_t DeleteDerivedFiles(const Removal& removal, const std::vector<Path>& state_folders) {
  int64_t bytes = 0;
  for (const Path& state : state_folders) {
    for (const Path& weights : removal.weight_folders()) {
      for (const Path& file : FindDerivedFiles(state, weights)) {
        bytes += IdentifyFile(file).value_or(FileIdentity()).size;
        std::filesystem::remove(file);
      }
    }
  }
  return bytes;
}

// The disk gets a file's room back only when no daemon has it open.
void CloseInDaemon(GlobalOptions global, const std::string& model) {
  if (FindServer(global.server) != ServerPlace::kListening) return;
  global.timeout = "2s";
  try {
    global.Connect().Evict(model);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound)
      std::cerr << Format("the daemon may still have the files open: {}\n", Printable(error.what()));
  }
}

void RemoveModels(const GlobalOptions& global, const RemoveOptions& options) {
  const Path cache = HubCacheFolder();
  std::vector<Removal> removals;
  removals.reserve(options.names.size());
  for (const std::string& name : options.names) removals.emplace_back(cache, name);
  if (!options.yes) ConfirmRemovals(removals, cache);

  std::vector<Path> state_folders = LocalStateFolders();
  if (!options.state_folder.empty()) state_folders.emplace_back(options.state_folder);
  for (const Removal& asked : removals) {
    const std::string name = asked.name().Text();
    // What it shared with an earlier one is now its alone, unless it has gone with that one.
    std::optional<Removal> removal;
    try {
      removal.emplace(cache, name);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
      continue;
    }
    CloseInDaemon(global, name);
    const int64_t bytes = DeleteDerivedFiles(*removal, state_folders) + removal->Delete();
    if (global.json) {
      std::cout << nlohmann::json{{"model", name}, {"bytes", bytes}} << '\n';
    } else {
      std::cout << Format("removed {} ({})\n", Printable(name), FormatBytes(bytes));
    }
  }
}

}  // namespace

void AddRemoveCommand(CLI::App& app, const GlobalOptions& global) {
  const auto options = std::make_shared<RemoveOptions>();
  CLI::App* command =
      app.add_subcommand("rm", "Delete a download and its converted weights; needs no daemon");
  command->add_option("NAME", options->names, "As in org/name, or org/name:Q4_K_M for one of its GGUFs")
      ->required();
  command->add_flag("-y,--yes", options->yes, "Do not ask");
  command->add_option("--state-dir", options->state_folder, "The daemon's, if it is not the default")
      ->check(CLI::ExistingDirectory)
      ->option_text("DIR");
  command->callback([&global, options] { RemoveModels(global, *options); });
}

}  // namespace ballast
