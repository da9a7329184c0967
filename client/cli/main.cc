#include <CLI/CLI.hpp>

#include <iostream>
#include <map>

#include "client/cli/commands.h"
#include "core/base/units.h"
#include "core/os/process.h"

namespace {

void AddExamples(CLI::App& app) {
  const std::map<std::string, std::string> arguments = {
      {"answer", "my-reader \"From where?\" \"Ada sailed from Lisbon\""},
      {"budget", "1GiB"},
      {"chat", "HuggingFaceTB/SmolLM2-135M-Instruct"},
      {"classify", "my-classifier \"A fine crossing\""},
      {"classify-tokens", "dslim/bert-base-NER \"Ada sailed from Lisbon\""},
      {"completion", "bash"},
      {"conversations", "my-model --delete voyage"},
      {"embed", "my-encoder \"a ship\" \"a boat\""},
      {"estimate", "./models/my-model --memory 512MiB --seq-len 2000"},
      {"evict", "my-model"},
      {"generate", "my-model \"Ships carry ballast because\" --max-tokens 40"},
      {"infer", "my-program x=input.npy"},
      {"list", "--json"},
      {"load", "my-model --quantize int8"},
      {"memory", "--watch"},
      {"pull", "HuggingFaceTB/SmolLM2-135M-Instruct"},
      {"rerank", "my-reranker \"What floats?\" \"A ship\" \"An anchor\""},
      {"rm", "HuggingFaceTB/SmolLM2-135M-Instruct"},
      {"run", "HuggingFaceTB/SmolLM2-135M-Instruct"},
      {"show", "my-model"},
      {"top", "--once"},
      {"trim", "--aggressive"},
      {"tune", "my-model --data facts.jsonl --output my-adapter"},
      {"unload", "my-model"},
  };
  const auto example = [&](const std::string& name) {
    return ballast::Format("Example:\n  ballast {} {}", name, arguments.at(name));
  };
  for (const auto& [name, text] : arguments) app.get_subcommand(name)->footer(example(name));
  app.footer(example("run"));
}

int Run(int argc, char** argv) {
  CLI::App app("Talks to ballastd.", "ballast");
  app.set_version_flag("--version", "ballast " BALLAST_VERSION);
  app.require_subcommand(1);
  ballast::GlobalOptions global;
  ballast::AddRunCommand(app, global);
  ballast::AddModelCommands(app, global);
  ballast::AddInferenceCommands(app, global);
  ballast::AddChatCommand(app, global);
  ballast::AddScoringCommands(app, global);
  ballast::AddSpanCommands(app, global);
  ballast::AddInferCommand(app, global);
  ballast::AddEstimateCommand(app, global);
  ballast::AddTuneCommand(app, global);
  ballast::AddMemoryCommands(app, global);
  ballast::AddTopCommand(app, global);
  ballast::AddCompletionCommands(app, global);

  AddExamples(app);
  // They are taken before the command or after it.
  std::vector<CLI::App*> places = app.get_subcommands(nullptr);
  places.push_back(&app);
  for (CLI::App* place : places) {
    place->add_option("--server", global.server, "The daemon. Default: BALLAST_SERVER, else 127.0.0.1:8001")
        ->option_text("HOST:PORT");
    place->add_option("--timeout", global.timeout, "Give up after this long")->option_text("TIME");
    place
        ->add_option("--key-file", global.key_file,
                     "Its first key is sent. Default: BALLAST_KEY_FILE, else the key in BALLAST_KEY")
        ->option_text("FILE");
    place->add_flag("--tls", global.tls, "Use TLS, trusting the system's certificates. Default: BALLAST_TLS");
    place->add_option("--tls-ca", global.tls_ca, "Use TLS, trusting these. Default: BALLAST_TLS_CA")
        ->option_text("FILE");
    place->add_flag("--json", global.json, "Print JSON");
  }
  for (const char* name : {"answer", "chat", "classify", "classify-tokens", "embed", "generate", "infer",
                           "rerank", "run", "tune"})
    app.get_subcommand(name)->add_flag("--verbose", global.verbose, "Say where the time went");
  global.server = ballast::Environment("BALLAST_SERVER").value_or(global.server);
  global.key_file = ballast::Environment("BALLAST_KEY_FILE").value_or("");
  global.tls_ca = ballast::Environment("BALLAST_TLS_CA").value_or("");
  const std::optional<bool> tls = ballast::ParseBool(ballast::Environment("BALLAST_TLS").value_or("false"));
  if (!tls) ballast::FailArgument("BALLAST_TLS is not true or false");
  global.tls = *tls;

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
    const ballast::Error error = ballast::CurrentError();
    std::cerr << "ballast: " << ballast::Printable(error.what())
              << (error.code() == ballast::ErrorCode::kUnauthenticated
                      ? "; give --key-file, or set BALLAST_KEY\n"
                      : "\n");
    return 1;
  }
}
