#include <CLI/CLI.hpp>

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/local_daemon.h"
#include "client/hub/pull.h"
#include "core/os/user_folders.h"

namespace ballast {
namespace {

struct RunOptions {
  v1::GenerateRequest request;
  std::optional<std::string> prompt;
  std::string memory;
  bool raw = false;
};

// What an alias stands for. Any other name stands for itself.
std::string Unaliased(const Client& client, const std::string& name) {
  const v1::ListModelsResponse list = client.List();
  for (const v1::Model& model : list.models()) {
    if (model.name() == name && !model.alias_of().empty()) return model.alias_of();
  }
  return name;
}

// Only a daemon on this machine can serve what is downloaded here.
v1::ModelDetails OpenOrPull(const Client& client, const std::string& name, bool local) {
  std::string model;
  try {
    return client.Show(name).details();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound && error.code() != ErrorCode::kFailedPrecondition) throw;
    model = Unaliased(client, name);
    const bool lacking = error.code() == ErrorCode::kNotFound || IsHalfPulled(HubCacheFolder(), model);
    if (!local || !lacking) throw;
  }
  try {
    PullQuietly(model);
  } catch (const Error& error) {
    Fail(error.code(), "{} is not served, and cannot be pulled: {}", Quoted(model), error.what());
  }
  try {
    return client.Show(model).details();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
    Fail(error.code(),
         "{} has been pulled, but the daemon does not serve that cache; add --models {} to its settings",
         Quoted(model), HubCacheFolder().native());
  }
}

void RunModel(GlobalOptions global, RunOptions& options) {
  v1::GenerateRequest& request = options.request;
  const bool continues = options.raw || request.has_tokens() || request.has_conversation();
  if (continues && !options.prompt) FailArgument("--raw, --ids and --conversation take a PROMPT");

  const ServerPlace place = FindServer(global.server);
  std::optional<OwnDaemon> own;
  if (place == ServerPlace::kAbsent) {
    std::vector<std::string> flags;
    if (!options.memory.empty()) flags = {"--memory", options.memory};
    std::cerr << Format("no daemon at {}; starting one for this command\n", global.server);
    global.server = own.emplace(std::move(flags)).address();
  } else if (!options.memory.empty()) {
    FailArgument(
        "--memory is for a daemon that this command starts; `ballast budget` sets that of the one at {}",
        global.server);
  }

  const Client client = global.Connect();
  const v1::ModelDetails details = OpenOrPull(client, request.model(), place != ServerPlace::kElsewhere);
  if (details.kind() != v1::MODEL_KIND_GENERATOR) {
    FailFile(
        "model {} does not generate text; start ballastd, and `ballast show` names the command for its task",
        Quoted(request.model()));
  }
  if (!continues && (details.has_chat_template() || request.has_chat())) {
    Converse(client, request, global, options.prompt);
    return;
  }
  if (!options.prompt)
    FailFile("model {} has no chat template; give a PROMPT for it to continue", Quoted(request.model()));
  SetPrompt(*options.prompt, request);
  PrintGeneration(client, request, global);
}

}  // namespace

void AddRunCommand(CLI::App& app, const GlobalOptions& global) {
  const auto options = std::make_shared<RunOptions>();
  const std::shared_ptr<v1::GenerateRequest> request(options, &options->request);
  CLI::App* command =
      app.add_subcommand("run", "Talk with a model, after downloading it and starting a daemon if need be");
  command->add_option("NAME", *request->mutable_model())->required();
  const CLI::Option* prompt = command->add_option("PROMPT", "Answer only this text, or - for standard input");
  command->add_option("--memory", options->memory, "The budget of the daemon, if this starts one")
      ->option_text("SIZE");
  command->add_flag("--raw", options->raw, "Continue PROMPT as it is, with no chat template");
  AddPromptOptions(*command, request);
  AddChatOptions(*command, request);
  AddSamplingOptions(*command, request);
  for (const char* of_chat : {"--system", "--template-kwargs"})
    command->get_option(of_chat)->excludes("--raw", "--ids", "--conversation");
  command->callback([&global, options, prompt] {
    if (!prompt->empty()) options->prompt = ReadText(prompt->as<std::string>());
    RunModel(global, *options);
  });
}

}  // namespace ballast
