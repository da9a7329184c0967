#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/interrupts.h"
#include "client/cli/line_editor.h"
#include "client/cli/output.h"
#include "client/cli/timings_view.h"
#include "core/base/utf8.h"

namespace ballast {
namespace {

constexpr std::string_view kHelp =
    "Ctrl-C stops a reply, and \\ at the end of a line continues it. /clear starts again, /undo takes back "
    "the last turn,\n"
    "and /bye or Ctrl-D leaves.\n";

// A model's text keeps its lines and tabs, but cannot steer the terminal.
std::string Harmless(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\n\t"), text.size());
    shown.append(Printable(text.substr(0, end))).append(text.substr(end, 1));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return shown;
}

class Session {
 public:
  Session(const Client& client, v1::GenerateRequest& request, const GlobalOptions& global)
      : global_(global),
        client_(client),
        request_(request),
        messages_(*request.mutable_chat()->mutable_messages()),
        opening_(messages_.size()) {}

  void Run(const std::optional<std::string>& only_message) {
    if (const v1::ModelDetails details = client_.Show(request_.model()).details();
        !details.has_chat_template()) {
      std::string notes;
      for (const std::string& note : details.notes()) notes += "; " + note;
      FailFile("model {} has no chat template{}", Quoted(request_.model()),
               notes.empty() ? "; use `ballast generate`" : " that is supported" + notes);
    }
    if (only_message) {
      Answer(*only_message);
      return;
    }
    if (editor_.interactive()) std::cout << kHelp;
    for (std::optional<std::string> text; (text = ReadMessage()) && Trimmed(*text) != "/bye";) {
      if (Trimmed(*text).empty() || RunCommand(Trimmed(*text))) continue;
      const int before = messages_.size();
      try {
        Answer(*text);
      } catch (const Error& error) {
        if (!editor_.interactive()) throw;
        KeepFirst(before);
        std::cout << "\nballast: " << Printable(error.what()) << '\n';
      }
    }
  }

 private:
  std::optional<std::string> ReadMessage() {
    std::optional<std::string> text = editor_.Read(">>> ");
    while (text && text->ends_with('\\')) {
      text->back() = '\n';
      *text += editor_.Read("... ").value_or("");
      if (Interrupted()) text->clear();
    }
    return text;
  }

  void KeepFirst(int count) {
    messages_.erase(messages_.begin() + std::max(count, opening_), messages_.end());
  }

  bool RunCommand(std::string_view line) {
    if (line == "/clear" || line == "/undo") KeepFirst(line == "/clear" ? 0 : messages_.size() - 2);
    if (line == "/help") std::cout << kHelp;
    return line == "/clear" || line == "/undo" || line == "/help";
  }

  void Add(std::string_view role, std::string_view content) {
    v1::ChatMessage& message = *messages_.Add();
    message.set_role(role);
    message.set_content(RepairUtf8(content));
  }

  bool Show(const v1::GenerateResponse& piece) {
    // Reasoning is dim on a terminal, and is left out of a pipe.
    if (editor_.interactive() && !piece.reasoning().empty()) {
      std::cout << "\x1b[2m" << Harmless(piece.reasoning()) << "\x1b[0m";
      reasoned_ = true;
    }
    if (!piece.text().empty() && std::exchange(reasoned_, false)) std::cout << "\n\n";
    return !(std::cout << (editor_.interactive() ? Harmless(piece.text()) : piece.text())).flush().fail();
  }

  void Answer(const std::string& text) {
    Add("user", text);
    reasoned_ = false;
    const v1::GenerateResponse reply = client_.Generate(
        request_, [this](const v1::GenerateResponse& piece) { return global_.json || Show(piece); },
        Interrupted);
    Add("assistant", reply.text());
    if (global_.json) {
      PrintJson(reply);
    } else {
      std::cout << (editor_.interactive() ? "\n\n" : "\n") << std::flush;
      ExplainEnd(reply);
    }
    PrintTimings(global_, reply);
  }

  const GlobalOptions& global_;
  LineEditor editor_;
  const Client& client_;
  v1::GenerateRequest& request_;
  google::protobuf::RepeatedPtrField<v1::ChatMessage>& messages_;
  const int opening_;
  bool reasoned_ = false;
};

}  // namespace

void Converse(const Client& client, v1::GenerateRequest& request, const GlobalOptions& global,
              const std::optional<std::string>& message) {
  Session(client, request, global).Run(message);
}

void AddChatOptions(CLI::App& command, const std::shared_ptr<v1::GenerateRequest>& request) {
  command.add_option("--system", "The system message")
      ->option_text("TEXT")
      ->each([request](const std::string& text) {
        v1::ChatMessage& message = *request->mutable_chat()->add_messages();
        message.set_role("system");
        message.set_content(RepairUtf8(text));
      });
  command.add_option("--template-kwargs", R"(For the chat template, as in '{"enable_thinking": false}')")
      ->option_text("JSON")
      ->each([request](const std::string& json) {
        request->mutable_chat()->set_template_kwargs(RepairUtf8(json));
      });
}

void AddChatCommand(CLI::App& app, const GlobalOptions& global) {
  const auto request = std::make_shared<v1::GenerateRequest>();
  CLI::App* command = app.add_subcommand("chat", "Talk with a model; from a pipe, each line is a turn");
  command->add_option("NAME", *request->mutable_model())->required();
  AddChatOptions(*command, request);
  AddSamplingOptions(*command, request);
  command->callback([&global, request] { Converse(global.Connect(), *request, global); });
}

}  // namespace ballast
