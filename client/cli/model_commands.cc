#include <CLI/CLI.hpp>
#include <unistd.h>

#include <filesystem>
#include <future>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/output.h"

namespace ballast {
namespace {

// The command that uses it.
std::string TaskOf(const v1::Model& model) {
  if (model.task() == v1::MODEL_TASK_UNSPECIFIED) return "-";
  return model.task() == v1::MODEL_TASK_CLASSIFY_TOKENS ? "classify-tokens"
                                                        : LastWord(v1::ModelTask_Name(model.task()));
}

void PrintModels(const v1::ListModelsResponse& list) {
  if (list.models().empty()) {
    std::cout << "no models: download one with `ballast pull`, or start ballastd with --models DIR\n";
    return;
  }
  std::vector<std::vector<std::string>> rows = {
      {"NAME", "STATE", "DEVICE", "ENCODING", "ON DISK", "RESIDENT", "TASK"}};
  std::vector<std::vector<std::string>> aliases = {{"ALIAS", "MODEL"}};
  for (const v1::Model& model : list.models()) {
    if (!model.alias_of().empty()) {
      aliases.push_back({model.name(), model.alias_of()});
      continue;
    }
    rows.push_back({model.name(),
                    model.has_converted() ? Format("converting, {:.0f}%", 100 * model.converted())
                                          : LastWord(v1::ModelState_Name(model.state())),
                    model.device().empty() ? "-" : model.device(),
                    model.dtype().empty() ? "-" : model.dtype(), FormatBytes(model.disk_bytes()),
                    FormatBytes(model.resident_bytes()), TaskOf(model)});
  }
  PrintTable(rows, 4);
  if (aliases.size() > 1) {
    std::cout << '\n';
    PrintTable(aliases);
  }
  for (const v1::Model& model : list.models()) {
    if (!model.problem().empty())
      std::cout << Format("\n{}: {}\n", Printable(model.name()), Printable(model.problem()));
  }
}

using Table = std::vector<std::vector<std::string>>;

void AddForms(const char* label, const google::protobuf::RepeatedPtrField<v1::TensorForm>& forms,
              Table& rows) {
  for (const v1::TensorForm& form : forms) {
    const std::string sizes = Joined(std::vector<std::string_view>(form.sizes().begin(), form.sizes().end()));
    rows.push_back({label, Format("{}{}{}", form.name(),
                                  form.datatype().empty() ? "" : Format(" {} [{}]", form.datatype(), sizes),
                                  form.optional() ? ", optional" : "")});
  }
}

void AddTextRows(const v1::ModelDetails& details, Table& rows) {
  rows.push_back({"vocabulary", Format("{} tokens{}", details.vocabulary_size(),
                                       details.has_tokenizer() ? "" : ", with no tokenizer")});
  if (details.has_chat_template()) rows.push_back({"chat", "it has a template"});
  rows.push_back({"context", Format("{} tokens", details.max_context())});
  if (details.kind() == v1::MODEL_KIND_ENCODER) {
    rows.push_back({"embedding", Format("{} dimensions", details.embedding_size())});
    for (const auto& [name, list] :
         {std::pair("labels", &details.labels()), std::pair("prompts", &details.prompt_names())}) {
      if (!list->empty())
        rows.push_back({name, Joined(std::vector<std::string_view>(list->begin(), list->end()))});
    }
  } else if (details.state_bytes_per_sequence() > 0 && details.state_bytes_per_token() > 0) {
    rows.push_back({"state", Format("{} a sequence, and {} of {} a token",
                                    FormatBytes(details.state_bytes_per_sequence()),
                                    FormatBytes(details.state_bytes_per_token()), details.state_dtype())});
  } else if (details.state_bytes_per_sequence() > 0) {
    rows.push_back({"state", Format("{} a sequence", FormatBytes(details.state_bytes_per_sequence()))});
  } else {
    rows.push_back({"state", Format("{} of {} a token", FormatBytes(details.state_bytes_per_token()),
                                    details.state_dtype())});
  }
}

// TorchScript does not say what its weights are.
std::string DescribeWeights(const v1::ModelDetails& details) {
  return FormatBytes(details.weight_bytes()) + (details.dtype().empty() ? "" : " of " + details.dtype());
}

void PrintDetails(const v1::Model& model, const v1::ModelDetails& details) {
  const bool program = details.kind() == v1::MODEL_KIND_PROGRAM;
  Table rows = {
      {"name", model.name()},
      {"version", model.version()},
      {"path", model.path()},
      {"architecture",
       Format("{} {}{}", details.architecture(), LastWord(v1::ModelKind_Name(details.kind())),
              program ? "" : Format(", {} layers of {}", details.layers(), details.hidden_size()))}};
  rows.push_back({"task", TaskOf(model)});
  if (!details.base().empty()) rows.push_back({"adapter of", details.base()});
  if (!details.dtype().empty()) rows.push_back({"parameters", std::to_string(details.parameters())});
  rows.push_back(
      {"weights", Format("{}, {} resident", DescribeWeights(details), FormatBytes(model.resident_bytes()))});
  rows.push_back({"device", model.device()});
  if (!program) AddTextRows(details, rows);
  AddForms("input", details.inputs(), rows);
  AddForms("output", details.outputs(), rows);
  if (details.max_batch() > 1) rows.push_back({"max_batch", std::to_string(details.max_batch())});
  if (details.offload() > 0) rows.push_back({"offload", Format("{}", details.offload())});
  if (details.pinned()) rows.push_back({"pinned", "true"});
  for (const std::string& pattern : details.resident()) rows.push_back({"resident", pattern});
  if (details.has_idle_timeout_seconds())
    rows.push_back({"idle_timeout", Format("{}s", details.idle_timeout_seconds())});
  for (const std::string& note : details.notes()) rows.push_back({"note", note});
  PrintTable(rows);
}

v1::LoadModelResponse LoadShowingProgress(const Client& client, const v1::LoadModelRequest& request) {
  std::future<v1::LoadModelResponse> reply =
      std::async(std::launch::async, [&] { return client.Load(request); });
  bool drawn = false;
  while (isatty(STDERR_FILENO) != 0 &&
         reply.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready) {
    const v1::ListModelsResponse list = client.List();
    for (const v1::Model& model : list.models()) {
      if (model.name() != request.model() || !model.has_converted()) continue;
      const auto percent = static_cast<int64_t>(100 * model.converted());
      std::cerr << Format("\rconverting {} {:>3}%", Bar(percent, 100, 24), percent);
      drawn = true;
    }
  }
  if (drawn) std::cerr << "\r\033[K";
  return reply.get();
}

void AddLoad(CLI::App& app, const GlobalOptions& global) {
  const auto request = std::make_shared<v1::LoadModelRequest>();
  CLI::App* command = app.add_subcommand("load", "Serve a model, or swap a live name to new files");
  command->add_option("NAME", *request->mutable_model())->required();
  command->add_option("PATH", *request->mutable_path(), "Its folder or file, on the daemon's machine");
  const auto add = [request](const std::string& key, const std::string& value) {
    v1::ModelOption& option = *request->add_options();
    option.set_key(key);
    option.set_value(value);
  };
  for (const auto& [key, help] : std::initializer_list<std::pair<std::string, std::string>>{
           {"device", "Where it runs: cpu, cuda or cuda:N"},
           {"dtype", "Convert its weights, once, to f32, f16 or bf16"},
           {"quantize", "Convert its matrices, once, to int8 or int4"},
           {"base", "For an adapter, the model that it adapts"},
           {"offload", "The share of its weights, 0 to 1, that always streams"},
           {"resident", "A pattern of weights that never leave; repeatable"},
           {"idle-timeout", "Evict it after this long unused"},
           {"max-context", "The longest sequence, in tokens"},
           {"max-batch", "Join an exported program's requests, up to this many rows"},
           {"state-dtype", "The precision of its KV: f32, f16, bf16 or int8"}}) {
    AddModelOption(*command, key, help, *request->mutable_options());
  }
  command->add_flag("--pinned", "Keep all of it in memory")->each([add](const std::string& value) {
    add("pinned", value);
  });
  command->add_option("-o,--option", "Any option of ballast.yaml; repeatable")
      ->option_text("KEY=VALUE")
      ->take_all()
      ->each([add](const std::string& pair) {
        const size_t equals = pair.find('=');
        if (equals == std::string::npos) FailArgument("--option takes KEY=VALUE, not {}", Quoted(pair));
        add(pair.substr(0, equals), pair.substr(equals + 1));
      });
  const auto trial = std::make_shared<v1::VerifyModelRequest>();
  CLI::Option* verify = command->add_flag(
      "--verify", "Then run a made-up request, and show its measured peak beside the estimate");
  command
      ->add_option_function<int64_t>(
          "--batch", [trial](int64_t batch) { trial->set_batch(batch); }, "Of that request")
      ->needs(verify);
  command
      ->add_option_function<int64_t>(
          "--seq-len", [trial](int64_t length) { trial->set_seq_len(length); }, "Of that request")
      ->needs(verify);
  command->callback([&global, request, trial, verify] {
    // The daemon has another working folder.
    if (!request->path().empty()) request->set_path(std::filesystem::absolute(request->path()));
    const Client client = global.Connect();
    const v1::LoadModelResponse reply = LoadShowingProgress(client, *request);
    if (!global.json)
      std::cout << Format("loaded {}: {}{} weights\n", reply.model().name(), DescribeWeights(reply.details()),
                          reply.details().dtype().empty() ? " of" : "")
                << std::flush;
    if (verify->empty()) {
      if (global.json) PrintJson(reply);
      return;
    }
    trial->set_model(request->model());
    const v1::VerifyModelResponse verified = client.Verify(*trial);
    global.json ? PrintJson(verified) : PrintVerified(verified);
  });
}

void AddRelease(CLI::App& app, const GlobalOptions& global, const std::string& verb, const std::string& help,
                void (Client::*release)(const std::string&) const) {
  const auto name = std::make_shared<std::string>();
  CLI::App* command = app.add_subcommand(verb, help);
  command->add_option("NAME", *name)->required();
  command->callback([&global, verb, release, name] {
    (global.Connect().*release)(*name);
    std::cout << (global.json ? "{}\n" : Format("{}ed {}\n", verb, *name));
  });
}

}  // namespace

void AddModelCommands(CLI::App& app, const GlobalOptions& global) {
  app.add_subcommand("list", "List the models")->callback([&global] {
    const v1::ListModelsResponse list = global.Connect().Inspect();
    global.json ? PrintJson(list) : PrintModels(list);
  });
  CLI::App* show = app.add_subcommand("show", "Describe a model");
  const CLI::Option* name = show->add_option("NAME", "")->required();
  show->callback([&global, name] {
    const v1::ShowModelResponse reply = global.Connect().Show(name->as<std::string>());
    global.json ? PrintJson(reply) : PrintDetails(reply.model(), reply.details());
  });
  AddLoad(app, global);
  AddRelease(app, global, "unload", "Free a model, and stop serving it until the next load", &Client::Unload);
  AddRelease(app, global, "evict", "Free a model; the next request opens it again", &Client::Evict);
  AddPullCommand(app, global);
  AddRemoveCommand(app, global);
}

}  // namespace ballast
