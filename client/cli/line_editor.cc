#include "client/cli/line_editor.h"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <cstdlib>
#include <iostream>

#include "client/cli/interrupts.h"

namespace ballast {
namespace {

const char* current_prompt = "";

}  // namespace

struct LineEditor::State {
  std::unique_ptr<History, decltype(&history_end)> lines{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor{el_init("ballast", stdin, stdout, stderr), el_end};
  HistEvent event{};
};

LineEditor::LineEditor() {
  if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0) return;
  // NOLINTBEGIN(concurrency-mt-unsafe)
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
  // The library's own default is in the environment that it was built in, which a package does not have.
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo:", 0);
  // NOLINTEND(concurrency-mt-unsafe)
  state_ = std::make_unique<State>();
  EditLine* editor = state_->editor.get();
  history(state_->lines.get(), &state_->event, H_SETSIZE, 1000);
  el_set(editor, EL_HIST, history, state_->lines.get());
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  el_set(editor, EL_PROMPT, +[](EditLine* /*editor*/) { return current_prompt; });
  CatchInterrupts();
}

LineEditor::~LineEditor() {
  if (interactive()) CatchInterrupts(false);
}

std::optional<std::string> LineEditor::Read(const char* prompt) {
  std::string line;
  if (!interactive()) return std::getline(std::cin, line) ? std::optional(line) : std::nullopt;
  ForgetInterrupt();
  current_prompt = prompt;
  int size = 0;
  const char* text = el_gets(state_->editor.get(), &size);
  if (text == nullptr) {
    std::cout << '\n';
    el_reset(state_->editor.get());
    return Interrupted() ? std::optional(line) : std::nullopt;
  }
  line = text;
  if (line.ends_with('\n')) line.pop_back();
  if (!line.empty()) history(state_->lines.get(), &state_->event, H_ENTER, line.c_str());
  return line;
}

}  // namespace ballast
