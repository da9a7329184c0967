#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/chat/dialect.h"
#include "core/chat/offered_tools.h"
#include "core/grammar/ebnf.h"

namespace ballast {

// The rules for calls to a chat's tools, in any form.
class CallGrammar {
 public:
  struct Options {
    bool single_call = false;
    bool holds_all = false;  // Tools that are not strict keep to their schemas too, as far as is possible.
  };

  // There is at least one tool. All the arguments outlive this.
  CallGrammar(Ebnf& grammar, std::span<const OfferedTool> tools, Options options, jinja::Sandbox& box)
      : grammar_(grammar), tools_(tools), options_(options), box_(box) {}

  // An expression for all that follows the form's `mark` and `open`. Throws kInvalidArgument, naming the
  // tool, for a strict schema that cannot be enforced.
  std::string AfterOpening(const CallForm& form);

 private:
  // An expression for each tool's.
  const std::vector<std::string>& Arguments(ArgumentSyntax syntax);

  Ebnf& grammar_;
  const std::span<const OfferedTool> tools_;
  const Options options_;
  jinja::Sandbox& box_;
  std::map<ArgumentSyntax, std::vector<std::string>> arguments_;
};

}  // namespace ballast
