#pragma once

#include <CLI/App.hpp>

#include <string>

#include "client/client.h"

namespace ballast {

// The options that every command takes.
struct GlobalOptions {
  Client Connect() const;

  std::string server{kDefaultServer};
  std::string timeout;
  std::string key_file;
  std::string tls_ca;
  bool tls = false;
  bool json = false;
  bool verbose = false;  // Only the commands that run a model take it.
};

// Each adds some commands, which run when the command line is parsed.
void AddModelCommands(CLI::App& app, const GlobalOptions& global);
void AddInferenceCommands(CLI::App& app, const GlobalOptions& global);
void AddChatCommand(CLI::App& app, const GlobalOptions& global);
void AddScoringCommands(CLI::App& app, const GlobalOptions& global);
void AddSpanCommands(CLI::App& app, const GlobalOptions& global);
void AddInferCommand(CLI::App& app, const GlobalOptions& global);
void AddEstimateCommand(CLI::App& app, const GlobalOptions& global);
void AddPullCommand(CLI::App& app, const GlobalOptions& global);
void AddRemoveCommand(CLI::App& app, const GlobalOptions& global);
void AddRunCommand(CLI::App& app, const GlobalOptions& global);
void AddTuneCommand(CLI::App& app, const GlobalOptions& global);
void AddMemoryCommands(CLI::App& app, const GlobalOptions& global);
void AddTopCommand(CLI::App& app, const GlobalOptions& global);
void AddCompletionCommands(CLI::App& app, const GlobalOptions& global);

// Adds --KEY VALUE, for an option of ballast.yaml.
void AddModelOption(CLI::App& command, const std::string& key, const std::string& help,
                    google::protobuf::RepeatedPtrField<v1::ModelOption>& options);
// The options of `generate` alone, of `chat` alone, and of both. `run` takes them all.
void AddPromptOptions(CLI::App& command, const std::shared_ptr<v1::GenerateRequest>& request);
void AddChatOptions(CLI::App& command, const std::shared_ptr<v1::GenerateRequest>& request);
void AddSamplingOptions(CLI::App& command, const std::shared_ptr<v1::GenerateRequest>& request);
// Reads `text` as token ids if the request has been given an empty list of those, as --ids does.
void SetPrompt(std::string text, v1::GenerateRequest& request);
void PrintGeneration(const Client& client, const v1::GenerateRequest& request, const GlobalOptions& global);
// Answers `message`, or if there is none, each that is typed or piped in.
void Converse(const Client& client, v1::GenerateRequest& request, const GlobalOptions& global,
              const std::optional<std::string>& message = std::nullopt);
// Says why, if a generation was cut short for want of room.
void ExplainEnd(const v1::GenerateResponse& reply);
// "-" is standard input. Throws unless it is UTF-8.
std::string ReadText(const std::string& argument);
// A pipe will do, and "-" is standard input.
std::string ReadWholeFile(const std::string& path);
void PrintVerified(const v1::VerifyModelResponse& reply);
// Downloads a model as `pull` does with no options, and prints only its progress.
void PullQuietly(const std::string& name);

// The arguments that a command with allow_extras() has left. As the values of an option, one in brackets
// would be taken for a list.
std::vector<std::string> Positionals(const CLI::App& command);

// Of a time in seconds since 1970, and never negative.
double SecondsAgo(double time);

// "MODEL_STATE_LOADED" as "loaded".
std::string LastWord(std::string_view enum_name);

}  // namespace ballast
