#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/grammar/ebnf.h"
#include "core/grammar/regex_node.h"
#include "core/grammar/schema_document.h"

namespace ballast {

// What a schema's answers look like, in terms that a grammar can say. Shapes refer to each other by their
// index, and to the document's values and names.
using ShapeIndex = size_t;

// Null, a boolean or numbers, which every notation spells alike.
struct RuleForm {
  std::string expression;
};

struct ConstantForm {
  const Json* value;
};

struct StringForm {
  std::optional<RegexNode> regex;  // If unset, any text of at least `least` characters.
  int64_t least = 0;
};

struct ListForm {
  std::vector<ShapeIndex> items;  // The last is also for all that come after it.
  CountRange count;
};

struct RecordForm {
  struct Member {
    std::string_view name;
    ShapeIndex value;
    bool required;
  };

  std::vector<Member> members;
  bool may_be_empty;
};

struct DictionaryForm {
  ShapeIndex key;
  ShapeIndex value;
  CountRange count;
};

using ValueForm = std::variant<RuleForm, ConstantForm, StringForm, ListForm, RecordForm, DictionaryForm>;

// A value has one of these forms.
using ValueShape = std::vector<ValueForm>;

// The first shape is the whole answer's. Every form can be finished, and uses no shape that is empty. Throws
// kInvalidArgument for a keyword that cannot be enforced, and if no value fits.
std::vector<ValueShape> ReadShapes(const SchemaDocument& document, bool only_objects, Ebnf& grammar);

}  // namespace ballast
