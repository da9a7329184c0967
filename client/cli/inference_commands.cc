#include <CLI/CLI.hpp>

#include <array>
#include <charconv>
#include <cmath>
#include <iostream>
#include <iterator>
#include <numeric>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/timings_view.h"
#include "core/base/utf8.h"
#include "core/formats/json_value.h"

namespace ballast {
namespace {

bool PrintPiece(const v1::GenerateResponse& piece) {
  std::cout << piece.text();
  for (const int32_t id : piece.ids()) {
    if (!piece.has_text()) std::cout << id << ' ';
  }
  return !std::cout.flush().fail();
}

std::string ReadSchemaFile(const std::string& path) {
  const std::string text = ReadWholeFile(path);
  if (ValidUtf8Prefix(text) != text.size()) FailArgument("{} is not in UTF-8; save it as that", Quoted(path));
  JsonValue::Parse(text, Quoted(path));  // Its message has the file's name and the line.
  return std::string(WithoutByteOrderMark(text));
}

void AddConstraintOptions(CLI::App& command, const std::shared_ptr<v1::GenerateRequest>& request) {
  const auto checked = [](const std::string& text) {
    if (ValidUtf8Prefix(text) != text.size()) throw CLI::ValidationError("it must be UTF-8");
    return text;
  };
  const std::array options = {
      command.add_flag_callback(
          "--json-object", [request] { request->set_json_object(true); }, "The answer is a JSON object"),
      command.add_option("--schema", "The answer is JSON that fits the JSON Schema in this file")
          ->option_text("FILE")
          ->each([request](const std::string& path) { request->set_json_schema(ReadSchemaFile(path)); }),
      command.add_option("--regex", "The answer matches this regular expression")
          ->option_text("REGEX")
          ->each([=](const std::string& regex) { request->set_regex(checked(regex)); }),
      command.add_option("--choice", "The answer is this text or another choice; repeatable")
          ->option_text("TEXT")
          ->take_all()
          ->each([=](const std::string& choice) { request->mutable_choices()->add_texts(checked(choice)); })};
  for (size_t i = 0; i < options.size(); ++i) {
    for (size_t j = 0; j < i; ++j) options[i]->excludes(options[j]);
  }
}

void AddGenerate(CLI::App& app, const GlobalOptions& global) {
  const auto request = std::make_shared<v1::GenerateRequest>();
  CLI::App* command = app.add_subcommand("generate", "Continue a prompt");
  command->add_option("NAME", *request->mutable_model())->required();
  const CLI::Option* prompt = command->add_option("PROMPT", "The text, or - for standard input")->required();
  AddPromptOptions(*command, request);
  AddSamplingOptions(*command, request);
  command->callback([&global, request, prompt] {
    SetPrompt(ReadText(prompt->as<std::string>()), *request);
    PrintGeneration(global.Connect(), *request, global);
  });
}

double Dot(const v1::Embedding& a, const v1::Embedding& b) {
  return std::inner_product(a.values().begin(), a.values().end(), b.values().begin(), 0.0);
}

// One text's vector, or how alike several are.
void PrintEmbeddings(const v1::EmbedRequest& request, const v1::EmbedResponse& reply) {
  const auto& all = reply.embeddings();
  if (all.size() == 1) {
    std::string line;
    for (const float value : all[0].values()) line += Format("{} ", value);
    std::cout << Trimmed(line) << '\n';
    return;
  }
  std::vector<std::vector<std::string>> rows = {
      {Format("cosine similarity in {} dimensions", all[0].values_size())}};
  for (int i = 0; i < all.size(); ++i) {
    rows[0].push_back(std::to_string(i + 1));
    rows.push_back({Format("{} {}", i + 1, Quoted(request.texts(i)))});
    for (const v1::Embedding& other : all) {
      rows.back().push_back(
          Format("{:.2f}", Dot(all[i], other) / std::sqrt(Dot(all[i], all[i]) * Dot(other, other))));
    }
  }
  PrintTable(rows, 1);
}

void AddEmbed(CLI::App& app, const GlobalOptions& global) {
  const auto request = std::make_shared<v1::EmbedRequest>();
  CLI::App* command = app.add_subcommand(
      "embed", "Print a text's embedding, or how alike several are; --json gives every vector");
  command->add_option("NAME", *request->mutable_model())->required();

  command->add_option("--prompt-name", "One of the model's prompts, such as query")
      ->option_text("NAME")
      ->each([request](const std::string& name) { request->set_prompt_name(name); });
  command->add_option_function<int64_t>(
      "--dimensions", [request](int64_t count) { request->set_dimensions(count); }, "Only the first");
  command->add_flag_callback(
      "--truncate", [request] { request->set_truncate(true); }, "Cut text that is too long for the model");
  command->allow_extras()->usage("ballast embed [OPTIONS] NAME TEXT...");
  command->callback([&global, request, command] {
    for (const std::string& text : Positionals(*command)) request->add_texts(ReadText(text));
    const v1::EmbedResponse reply = global.Connect().Embed(*request);
    global.json ? PrintJson(reply) : PrintEmbeddings(*request, reply);
    PrintTimings(global, reply);
  });
}

void PrintConversations(const v1::ListConversationsResponse& list) {
  std::vector<std::vector<std::string>> rows = {{"MODEL", "ID", "STATE", "TOKENS", "IDLE"}};
  for (const v1::Conversation& each : list.conversations()) {
    rows.push_back({each.model(), Quoted(each.id()), LastWord(v1::StatePlace_Name(each.state())),
                    std::to_string(each.tokens()), Format("{:.0f}s", SecondsAgo(each.last_turn_seconds()))});
  }
  PrintTable(rows, 3);
}

void AddConversations(CLI::App& app, const GlobalOptions& global) {
  const auto model = std::make_shared<std::string>();
  CLI::App* command = app.add_subcommand("conversations", "List the conversations, or delete one");
  CLI::Option* name = command->add_option("NAME", *model, "Only this model's");
  const CLI::Option* doomed =
      command->add_option("--delete", "Delete this one")->option_text("ID")->needs(name);
  command->callback([&global, model, doomed] {
    const Client client = global.Connect();
    if (!doomed->empty()) client.DeleteConversation(*model, doomed->as<std::string>());
    const v1::ListConversationsResponse list = client.ListConversations(*model);
    global.json ? PrintJson(list) : PrintConversations(list);
  });
}

}  // namespace

std::string ReadText(const std::string& argument) {
  std::string text = argument == "-" ? std::string(std::istreambuf_iterator<char>(std::cin), {}) : argument;
  if (const size_t valid = ValidUtf8Prefix(text); valid != text.size())
    FailArgument("the text is not UTF-8, at byte {}", valid);
  return text;
}

void ExplainEnd(const v1::GenerateResponse& reply) {
  if (reply.finish_reason() == v1::FINISH_REASON_CONTEXT)
    std::cerr << "stopped: the model's context is full\n";
  if (reply.finish_reason() == v1::FINISH_REASON_LENGTH && reply.text().empty() && !reply.reasoning().empty())
    std::cerr << "stopped: the model was still reasoning; raise --max-tokens\n";
}

void SetPrompt(std::string text, v1::GenerateRequest& request) {
  if (!request.has_tokens()) {
    request.set_text(text);
    return;
  }
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    const std::optional<int64_t> id = ParseInteger(word);
    if (!id || !std::in_range<int32_t>(*id)) FailArgument("{} is not a token id", Quoted(word));
    request.mutable_tokens()->add_ids(static_cast<int32_t>(*id));
  }
}

void PrintGeneration(const Client& client, const v1::GenerateRequest& request, const GlobalOptions& global) {
  const v1::GenerateResponse reply = client.Generate(request, global.json ? nullptr : PrintPiece);
  if (global.json) {
    PrintJson(reply);
  } else {
    std::cout << '\n' << std::flush;
    ExplainEnd(reply);
  }
  PrintTimings(global, reply);
}

void AddPromptOptions(CLI::App& command, const std::shared_ptr<v1::GenerateRequest>& request) {
  command.add_flag_callback(
      "--ids", [request] { request->mutable_tokens(); },
      "PROMPT is token ids, with commas or spaces between them");
  CLI::Option* conversation =
      command.add_option("-c,--conversation", "Go on from this conversation's earlier turns")
          ->option_text("ID")
          ->each([request](const std::string& id) { request->mutable_conversation()->set_id(id); });
  command
      .add_flag_callback(
          "--start", [request] { request->mutable_conversation()->set_start(true); },
          "Begin the conversation")
      ->needs(conversation);
  command
      .add_flag_callback(
          "--end", [request] { request->mutable_conversation()->set_end(true); }, "Delete it after this turn")
      ->needs(conversation);
}

void AddSamplingOptions(CLI::App& command, const std::shared_ptr<v1::GenerateRequest>& request) {
  using Request = v1::GenerateRequest;
  const auto number = [&]<typename T>(const char* flag, void (Request::*set)(T), const char* help) {
    command.add_option_function<T>(flag, [request, set](const T& value) { ((*request).*set)(value); }, help);
  };
  number("-n,--max-tokens", &Request::set_max_tokens, "The most new tokens");
  number("--temperature", &Request::set_temperature, "0 is greedy");
  number("--top-k", &Request::set_top_k, "Sample from this many tokens");
  number("--top-p", &Request::set_top_p, "Sample from this much probability");
  number("--min-p", &Request::set_min_p, "Leave out tokens less likely than this share of the likeliest");
  number("--repetition-penalty", &Request::set_repetition_penalty, "1 is none");
  command.add_option("--seed", "Makes sampling repeatable; -1 is any")
      ->type_name("UINT")
      ->each([request](const std::string& text) {
        uint64_t seed = 0;
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
        if (error == std::errc() && end == text.data() + text.size()) {
          request->set_seed(seed);
        } else if (text != "-1") {
          throw CLI::ValidationError("it must be a whole number, from -1 up");
        }
      });
  number("--frequency-penalty", &Request::set_frequency_penalty, "0 is none");
  number("--presence-penalty", &Request::set_presence_penalty, "0 is none");
  command.add_option("--stop", "End before this text; repeatable")
      ->option_text("TEXT")
      ->take_all()
      ->each([request](const std::string& stop) { request->add_stop(stop); });
  command.add_flag_callback(
      "--ignore-eos", [request] { request->set_ignore_eos(true); }, "Go on past the model's end of text");
  AddConstraintOptions(command, request);
}

void AddInferenceCommands(CLI::App& app, const GlobalOptions& global) {
  AddGenerate(app, global);
  AddEmbed(app, global);
  AddConversations(app, global);
}

}  // namespace ballast
