#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/chat/constraint.h"
#include "core/grammar/ebnf.h"
#include "core/grammar/notation.h"

namespace ballast {

// Constraints as grammars. Every text that a grammar here allows meets its constraint, and every start of one
// can be finished. XGrammar's own converters promise neither: they pass over keywords that they lack.
//
// Everything here throws kInvalidArgument for what is malformed, too large or cannot be enforced. It takes
// milliseconds, so call it on a preparer's thread.

struct SchemaOptions {
  std::string subject = "the schema";  // What messages call it.
  // Keywords that cannot be enforced are passed over, and a schema that is of no use allows any value.
  bool lenient = false;
  bool only_objects = false;
  Notation outer;  // Of the outermost object, and of the strings that are its members.
  Notation inner;  // Of all that is nested deeper.
};

// Each adds rules to `grammar`, and returns an expression for the whole value.
std::string AddSchema(Ebnf& grammar, std::string_view schema, const SchemaOptions& options);
std::string AddConstraint(Ebnf& grammar, const Constraint& constraint);

// A whole grammar for that alone. `charge` is as for Ebnf.
std::string ConstraintGrammar(const Constraint& constraint, std::function<void(int64_t)> charge);

}  // namespace ballast
