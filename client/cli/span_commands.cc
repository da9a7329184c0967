#include <CLI/ExtraValidators.hpp>

#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/timings_view.h"
#include "core/base/format.h"

namespace ballast {
namespace {

template <typename Request>
CLI::App* AddSpanCommand(CLI::App& app, const std::string& name, const std::string& help,
                         const std::shared_ptr<Request>& request) {
  CLI::App* command = app.add_subcommand(name, help);
  command->add_option("NAME", *request->mutable_model())->required();
  command->add_option_function<int64_t>(
      "--max-seq-len", [request](int64_t tokens) { request->set_max_seq_len(tokens); },
      "Read a long text in windows of this many tokens");
  command->add_option_function<int64_t>(
      "--stride", [request](int64_t tokens) { request->set_stride(tokens); },
      "The tokens that each window shares with the one before");
  command->allow_extras();
  return command;
}

// A row for each span, with the number of the text that it is in.
template <typename Response>
void PrintSpans(const GlobalOptions& global, const Response& reply, const std::string& heading,
                const std::string& source) {
  if (global.json) {
    PrintJson(reply);
    return;
  }
  constexpr bool kLabelled = std::is_same_v<Response, v1::ClassifyTokensResponse>;
  std::vector<std::vector<std::string>> rows = {{heading, "LABEL", source, "START", "END", "SCORE"}};
  for (int i = 0; i < reply.results_size(); ++i) {
    for (const v1::Span& span : reply.results(i).spans()) {
      rows.push_back({span.text().empty() && !kLabelled ? "(no answer)" : span.text(), span.label(),
                      std::to_string(i), std::to_string(span.start()), std::to_string(span.end()),
                      Format("{:.4f}", span.score())});
    }
  }
  if (!kLabelled) {
    for (std::vector<std::string>& row : rows) row.erase(row.begin() + 1);
  }
  PrintTable(rows, kLabelled ? 2 : 1);
}

void AddClassifyTokens(CLI::App& app, const GlobalOptions& global) {
  static const std::map<std::string, v1::AggregationStrategy> strategies = {
      {"none", v1::AGGREGATION_STRATEGY_NONE},
      {"simple", v1::AGGREGATION_STRATEGY_SIMPLE},
      {"first", v1::AGGREGATION_STRATEGY_FIRST},
      {"average", v1::AGGREGATION_STRATEGY_AVERAGE},
      {"max", v1::AGGREGATION_STRATEGY_MAX}};
  const auto request = std::make_shared<v1::ClassifyTokensRequest>();
  CLI::App* command =
      AddSpanCommand(app, "classify-tokens", "Find labelled spans, such as names, in texts", request);
  command->usage("ballast classify-tokens [OPTIONS] NAME TEXT...");
  command
      ->add_option_function<std::string>(
          "--aggregation-strategy",
          [request](const std::string& name) { request->set_aggregation_strategy(strategies.at(name)); },
          "How tokens are joined into spans; simple by default")
      ->check(CLI::IsMember(strategies));
  command
      ->add_option("--ignore-label",
                   "Leave out spans with this label, in place of O; '' keeps all. Repeatable")
      ->option_text("LABEL")
      ->take_all()
      ->each([request](const std::string& label) {
        v1::Labels& ignored = *request->mutable_ignore_labels();
        if (!label.empty()) ignored.add_labels(label);
      });
  command->callback([&global, request, command] {
    for (const std::string& text : Positionals(*command)) request->add_texts(ReadText(text));
    if (request->texts().empty()) throw CLI::RequiredError("TEXT");
    const v1::ClassifyTokensResponse reply = global.Connect().ClassifyTokens(*request);
    PrintSpans(global, reply, "SPAN", "TEXT");
    PrintTimings(global, reply);
  });
}

void AddAnswer(CLI::App& app, const GlobalOptions& global) {
  const auto request = std::make_shared<v1::AnswerRequest>();
  CLI::App* command = AddSpanCommand(app, "answer", "Find the answer to a question in each context", request);
  command->usage("ballast answer [OPTIONS] NAME QUESTION CONTEXT...");
  command->add_option_function<int64_t>(
      "--top-k", [request](int64_t most) { request->set_top_k(most); }, "This many answers from each");
  command->add_option_function<int64_t>(
      "--max-answer-len", [request](int64_t tokens) { request->set_max_answer_len(tokens); },
      "In tokens; 15 by default");
  command->add_flag_callback(
      "--handle-impossible-answer", [request] { request->set_handle_impossible_answer(true); },
      "Let the model say that there is no answer");
  command->add_flag_callback(
      "--no-align-to-words", [request] { request->set_align_to_words(false); },
      "Let an answer be part of a word");
  command->callback([&global, request, command] {
    const std::vector<std::string> texts = Positionals(*command);
    if (texts.size() < 2) throw CLI::RequiredError("QUESTION with a CONTEXT");
    const std::string asked = ReadText(texts[0]);
    for (size_t i = 1; i < texts.size(); ++i) {
      v1::Question& question = *request->add_questions();
      question.set_question(asked);
      question.set_context(ReadText(texts[i]));
    }
    const v1::AnswerResponse reply = global.Connect().Answer(*request);
    PrintSpans(global, reply, "ANSWER", "CONTEXT");
    PrintTimings(global, reply);
  });
}

}  // namespace

void AddSpanCommands(CLI::App& app, const GlobalOptions& global) {
  AddClassifyTokens(app, global);
  AddAnswer(app, global);
}

}  // namespace ballast
