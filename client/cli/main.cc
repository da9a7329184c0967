#include <CLI/CLI.hpp>

#include <iostream>

#include "client/cli/commands.h"
#include "core/os/process.h"

namespace {

int Run(int argc, char** argv) {
  CLI::App app("Talks to ballastd.", "ballast");
  app.set_version_flag("--version", "ballast " BALLAST_VERSION);
  app.require_subcommand(1);
  ballast::GlobalOptions global;
  ballast::AddModelCommands(app, global);
  ballast::AddInferenceCommands(app, global);
  ballast::AddMemoryCommands(app, global);

  // They are taken before the command or after it.
  std::vector<CLI::App*> places = app.get_subcommands(nullptr);
  places.push_back(&app);
  for (CLI::App* place : places) {
    place->add_option("--server", global.server, "The daemon. Default: BALLAST_SERVER, else 127.0.0.1:8001")
        ->option_text("HOST:PORT");
    place->add_option("--timeout", global.timeout, "Give up after this long")->option_text("TIME");
    place->add_flag("--json", global.json, "Print JSON");
  }
  global.server = ballast::Environment("BALLAST_SERVER").value_or(global.server);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return Run(argc, argv);
  } catch (...) {
    std::cerr << "ballast: " << ballast::CurrentError().what() << '\n';
    return 1;
  }
}
