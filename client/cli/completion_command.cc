#include <CLI/ExtraValidators.hpp>

#include <iostream>

#include "client/cli/commands.h"

namespace ballast {
namespace {

// Each script hands `ballast complete` the words before the cursor, and offers file names if that prints
// nothing. Bash ends a word at a colon, which a model's name may have, so its script joins those again.
constexpr std::string_view kBash = R"bash(_ballast() {
  local word words=() last=-1 before=
  for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do
    [[ $last -ge 0 && ( $word == : || $before == : ) ]] || last=$((last + 1))
    words[last]+=$word
    before=$word
  done
  local typed=${words[last]} kept=
  [[ $typed == *:* && $COMP_WORDBREAKS == *:* ]] && kept=${typed%:*}:
  COMPREPLY=()
  while IFS= read -r word; do
    [[ $word == "$typed"* ]] && COMPREPLY+=("$(printf %q "${word#"$kept"}")")
  done < <(ballast complete -- "${words[@]:0:last}" 2>/dev/null)
}
complete -o default -F _ballast ballast
)bash";
constexpr std::string_view kZsh = R"zsh(#compdef ballast
_ballast() {
  local -a found=(${(f)"$(ballast complete -- "${(@)words[2,CURRENT-1]}" 2>/dev/null)"})
  compadd -a found || _files
}
if [[ $funcstack[1] == _ballast ]]; then _ballast "$@"; else compdef _ballast ballast; fi
)zsh";
constexpr std::string_view kFish =
    "complete -c ballast -a '(ballast complete -- (commandline -opc)[2..] 2>/dev/null)'\n";

void PrintCandidates(const CLI::App& app, GlobalOptions global, const std::vector<std::string>& words) {
  const CLI::App* place = &app;
  size_t positionals = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    const CLI::Option* option = words[i].starts_with('-') ? place->get_option_no_throw(words[i]) : nullptr;
    if (option != nullptr && option->get_expected_max() > 0) {
      if (++i == words.size()) return;  // Its value is wanted.
      if (words[i - 1] == "--server") global.server = words[i];
    } else if (const CLI::App* command = place == &app ? app.get_subcommand_no_throw(words[i]) : nullptr) {
      place = command;
    } else if (option == nullptr) {
      ++positionals;
    }
  }
  for (const CLI::App* command :
       place->get_subcommands([](const CLI::App* each) { return !each->get_group().empty(); }))
    std::cout << command->get_name() << '\n';
  for (const CLI::Option* option : place->get_options()) {
    for (const std::string& name : option->get_lnames()) std::cout << "--" << name << '\n';
  }
  if (positionals > 0 || place->get_option_no_throw("NAME") == nullptr) return;
  global.timeout = "1s";
  const v1::ListModelsResponse list = global.Connect().List();
  for (const v1::Model& model : list.models()) std::cout << model.name() << '\n';
}

}  // namespace

void AddCompletionCommands(CLI::App& app, const GlobalOptions& global) {
  CLI::App* script = app.add_subcommand("completion", "Print a shell's completion script");
  const CLI::Option* shell =
      script->add_option("SHELL")->required()->check(CLI::IsMember({"bash", "zsh", "fish"}));
  script->callback([shell] {
    const auto name = shell->as<std::string>();
    std::cout << (name == "fish" ? kFish : (name == "zsh" ? kZsh : kBash));
  });

  const auto words = std::make_shared<std::vector<std::string>>();
  CLI::App* complete = app.add_subcommand("complete")->group("");
  complete->add_option("WORD", *words);
  complete->callback([&app, &global, words] { PrintCandidates(app, global, *words); });
}

}  // namespace ballast
