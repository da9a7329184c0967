#include <algorithm>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/timings_view.h"

namespace ballast {
namespace {

template <typename Request>
CLI::App* AddTextCommand(CLI::App& app, const std::string& name, const std::string& help,
                         const std::shared_ptr<Request>& request) {
  CLI::App* command = app.add_subcommand(name, help);
  command->add_option("NAME", *request->mutable_model())->required();
  command->add_flag_callback(
      "--truncate", [request] { request->set_truncate(true); }, "Cut text that is too long for the model");
  command->allow_extras();
  return command;
}

void AddRerank(CLI::App& app, const GlobalOptions& global) {
  const auto request = std::make_shared<v1::RerankRequest>();
  CLI::App* command = AddTextCommand(app, "rerank", "Order texts by how well they answer a query", request);
  command->usage("ballast rerank [OPTIONS] NAME QUERY TEXT...");
  command->add_option_function<int64_t>(
      "--top-n", [request](int64_t most) { request->set_top_n(most); }, "Only this many");
  command->callback([&global, request, command] {
    const std::vector<std::string> texts = Positionals(*command);
    if (texts.size() < 2) throw CLI::RequiredError("QUERY with a TEXT");
    request->set_query(ReadText(texts[0]));
    for (size_t i = 1; i < texts.size(); ++i) request->add_texts(ReadText(texts[i]));
    const v1::RerankResponse reply = global.Connect().Rerank(*request);
    std::vector<std::vector<std::string>> rows = {{"TEXT", "INDEX", "SCORE"}};
    for (const v1::RankedText& ranked : reply.results())
      rows.push_back({Quoted(request->texts().at(static_cast<int>(ranked.index()))),
                      std::to_string(ranked.index()), Format("{:.4f}", ranked.relevance_score())});
    global.json ? PrintJson(reply) : PrintTable(rows, 1);
    PrintTimings(global, reply);
  });
}

void AddClassify(CLI::App& app, const GlobalOptions& global) {
  const auto request = std::make_shared<v1::ClassifyRequest>();
  CLI::App* command = AddTextCommand(app, "classify",
                                     "Give each text its likeliest label; --json gives every score", request);
  command->usage("ballast classify [OPTIONS] NAME TEXT...");
  command->callback([&global, request, command] {
    for (const std::string& text : Positionals(*command)) request->add_texts(ReadText(text));
    const v1::ClassifyResponse reply = global.Connect().Classify(*request);
    std::vector<std::vector<std::string>> rows = {{"TEXT", "LABEL", "SCORE"}};
    for (int i = 0; const v1::Classification& result : reply.results())
      rows.push_back({Quoted(request->texts().at(i++)), result.label(),
                      Format("{:.4f}", std::ranges::max(result.scores()))});
    global.json ? PrintJson(reply) : PrintTable(rows, 2);
    PrintTimings(global, reply);
  });
}

}  // namespace

void AddScoringCommands(CLI::App& app, const GlobalOptions& global) {
  AddRerank(app, global);
  AddClassify(app, global);
}

}  // namespace ballast
