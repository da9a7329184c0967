#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "core/grammar/ebnf.h"
#include "core/grammar/number_rules.h"
#include "core/grammar/regex_node.h"
#include "core/grammar/schema_document.h"

namespace ballast {

// Schemas that all apply to one value. An empty list allows anything.
using Schemas = std::vector<const Json*>;

// A set of JSON's types, as bits.
struct JsonTypes {
  static constexpr uint32_t kNull = 1;
  static constexpr uint32_t kBoolean = 2;
  static constexpr uint32_t kInteger = 4;
  static constexpr uint32_t kFraction = 8;
  static constexpr uint32_t kString = 16;
  static constexpr uint32_t kArray = 32;
  static constexpr uint32_t kObject = 64;
  static constexpr uint32_t kNumber = kInteger | kFraction;
  static constexpr uint32_t kAll = 127;

  static uint32_t Of(const Json& value);
};

// One way to satisfy some schemas: a branch has been chosen at each `anyOf` and `oneOf`, and the keywords of
// all that then apply are merged.
struct SchemaCase {
  // A schema that the value must not match, because of a `oneOf` or a `not`.
  struct Rival {
    const Json* schema;
    const Json* keyword;
  };

  // Whether nothing that is merged here rules the value out.
  bool MayAllow(const Json& value) const;
  // The types in which answers are written. With no `type`, they are those that the other keywords are about.
  uint32_t WrittenTypes() const { return types == JsonTypes::kAll && hinted != 0 ? hinted : types; }
  bool IsRequired(std::string_view name) const;
  bool IsAlwaysWritten(std::string_view name) const {
    return IsRequired(name) || (!tag.empty() && name == tag);
  }

  Schemas schemas;  // Each for its own keywords, apart from those that bring in others.
  std::vector<Rival> rivals;

  uint32_t types = JsonTypes::kAll;
  uint32_t hinted = 0;
  std::optional<std::vector<const Json*>> constants;
  int64_t constants_cost = 0;  // Of comparing each of those once.
  NumberRange numbers;
  CountRange length;
  CountRange items;
  CountRange members;
  size_t positions = 0;                    // How many items have a schema of their own.
  std::vector<std::string_view> names;     // Those that have a schema or are required, in order.
  std::vector<std::string_view> required;  // Sorted.
  std::string_view tag;                    // What a `discriminator` names. It is always written.
  // Whether members with any names are written. If some are named, only those are.
  bool is_dictionary = false;
};

// Works out what schemas ask of a value, whatever references and combinations they say it with.
class SchemaCases {
 public:
  SchemaCases(const SchemaDocument& document, Ebnf& grammar) : document_(document), grammar_(grammar) {}

  // The result lasts as long as this object. Throws kInvalidArgument for keywords that are never enforced.
  const std::vector<SchemaCase>& Of(const Schemas& schemas);

  // The values that a keyword has in the schemas of a case.
  std::vector<const Json*> Values(const SchemaCase& one, std::string_view keyword) const;
  // What applies to a member of an object, or with no name to one of a dictionary.
  Schemas OfMember(const SchemaCase& one, std::optional<std::string_view> name) const;
  Schemas OfItem(const SchemaCase& one, size_t index) const;

  // Refuses the `oneOf` or `not` of a rival that may match something that is written for the case.
  void CheckRivals(const SchemaCase& one);

 private:
  void Apply(const Json& schema, std::vector<SchemaCase>& cases, int depth);
  void Branch(const Json& branches, bool only_one, std::vector<SchemaCase>& cases, int depth);
  const Json* Positions(const Json& schema) const;

  void Merge(SchemaCase& one) const;
  void MergeTypes(const Json& schema, SchemaCase& one) const;
  void MergeNumbers(const Json& schema, NumberRange& numbers) const;
  void MergeNames(SchemaCase& one) const;
  void MergeConstants(SchemaCase& one) const;

  // Whether it is sure that nothing written for `ours` matches `theirs`.
  bool AreApart(const SchemaCase& ours, const Schemas& theirs, int depth);
  bool AreApart(const SchemaCase& ours, const SchemaCase& theirs, int depth);
  bool AreObjectsApart(const SchemaCase& ours, const SchemaCase& theirs, int depth);

  const SchemaDocument& document_;
  Ebnf& grammar_;
  std::map<Schemas, std::vector<SchemaCase>> known_;
};

}  // namespace ballast
