#include "core/grammar/schema_cases.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "core/base/error.h"

namespace ballast {
namespace {

constexpr int kDeepestReference = 32;
constexpr int kDeepestComparison = 3;
constexpr int64_t kLargestMultiple = 10'000;

constexpr auto kNeverEnforced =
    std::to_array<std::string_view>({"if", "contains", "dependencies", "dependentRequired",
                                     "dependentSchemas", "$dynamicRef", "$recursiveRef"});

struct NamedTypes {
  std::string_view name;
  uint32_t types;
};

constexpr auto kTypeNames = std::to_array<NamedTypes>({{"null", JsonTypes::kNull},
                                                       {"boolean", JsonTypes::kBoolean},
                                                       {"integer", JsonTypes::kInteger},
                                                       {"number", JsonTypes::kNumber},
                                                       {"string", JsonTypes::kString},
                                                       {"array", JsonTypes::kArray},
                                                       {"object", JsonTypes::kObject}});

constexpr auto kTypeHints = std::to_array<NamedTypes>({{"properties", JsonTypes::kObject},
                                                       {"required", JsonTypes::kObject},
                                                       {"additionalProperties", JsonTypes::kObject},
                                                       {"patternProperties", JsonTypes::kObject},
                                                       {"items", JsonTypes::kArray},
                                                       {"prefixItems", JsonTypes::kArray},
                                                       {"pattern", JsonTypes::kString},
                                                       {"minLength", JsonTypes::kString},
                                                       {"maxLength", JsonTypes::kString},
                                                       {"minimum", JsonTypes::kNumber},
                                                       {"maximum", JsonTypes::kNumber}});

long double Exact(const Json& number) { return number.get<long double>(); }

// The nearest number on one side of an exclusive bound.
long double Beyond(const Json& bound, double side) {
  constexpr double kLastExact = 0x1p53;
  if (bound.is_number_integer() && std::abs(Exact(bound)) >= kLastExact) return Exact(bound) + side;
  return std::nextafter(bound.get<double>(), side * HUGE_VAL);
}

bool IsWithin(int64_t count, CountRange range) { return count >= range.least && count <= range.most; }

int64_t ComparingCost(const std::vector<const Json*>& values) {
  int64_t cost = 0;
  for (const Json* value : values)
    cost += 1 + (value->is_string() ? std::ssize(value->get_ref<const std::string&>()) / 8 : 0);
  return cost;
}

int64_t CaseBytes(const SchemaCase& one) {
  return 2 * static_cast<int64_t>(sizeof(one) +
                                  sizeof(SchemaCase::Rival) * (one.schemas.size() + one.rivals.size()));
}

}  // namespace

uint32_t JsonTypes::Of(const Json& value) {
  if (value.is_number()) return std::trunc(Exact(value)) == Exact(value) ? kInteger : kFraction;
  if (value.is_string()) return kString;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_null() ? kNull : kBoolean;
}

bool SchemaCase::MayAllow(const Json& value) const {
  if ((JsonTypes::Of(value) & types) == 0) return false;
  // This library tells objects apart by their members' order, and JSON Schema does not.
  const auto may_equal = [&](const Json* constant) {
    return value.is_structured() ? constant->type() == value.type() : *constant == value;
  };
  if (constants && std::ranges::none_of(*constants, may_equal)) return false;
  if (value.is_number()) {
    return Exact(value) >= numbers.least && Exact(value) <= numbers.most &&
           (numbers.multiple_of == 0 || std::fmod(Exact(value), numbers.multiple_of) == 0);
  }
  if (value.is_string()) {
    const auto begins_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    return IsWithin(std::ranges::count_if(value.get_ref<const std::string&>(), begins_character), length);
  }
  return !value.is_structured() || IsWithin(std::ssize(value), value.is_array() ? items : members);
}

bool SchemaCase::IsRequired(std::string_view name) const {
  return std::ranges::binary_search(required, name);
}

const std::vector<SchemaCase>& SchemaCases::Of(const Schemas& schemas) {
  if (const auto known = known_.find(schemas); known != known_.end()) return known->second;
  std::vector<SchemaCase> cases(1);
  grammar_.Spend(CaseBytes(cases[0]));
  for (const Json* schema : schemas) Apply(*schema, cases, 0);
  for (SchemaCase& one : cases) Merge(one);
  return known_[schemas] = std::move(cases);
}

void SchemaCases::Apply(const Json& schema, std::vector<SchemaCase>& cases, int depth) {
  if (schema == false) cases.clear();
  if (schema.is_boolean() || cases.empty()) return;
  if (depth > kDeepestReference) {
    FailArgument(
        "{} refers to itself at {} with no object or list between, or has more than {} references in a row",
        document_.subject(), Quoted(document_.PathOf(schema)), kDeepestReference);
  }
  for (const std::string_view keyword : kNeverEnforced) {
    if (const Json* value = document_.Find(schema, keyword)) document_.RefuseUnenforced(*value);
  }
  const Json* opposite = document_.Find(schema, "not");
  grammar_.Spend(64 * std::ssize(cases));
  for (SchemaCase& one : cases) {
    // A schema that is reached twice counts once, or else a recursive one could pile up for ever.
    if (std::ranges::count(one.schemas, &schema) > 0) continue;
    one.schemas.push_back(&schema);
    if (opposite != nullptr) one.rivals.push_back({opposite, opposite});
  }
  // zod writes "nothing" in this way.
  if (opposite != nullptr && (*opposite == true || *opposite == Json::object())) cases.clear();

  if (const Json* reference = document_.Find(schema, "$ref")) {
    if (const Json* target = document_.Resolve(*reference)) Apply(*target, cases, depth + 1);
  }
  if (const Json* parts = document_.Find(schema, "allOf")) {
    for (const Json& part : *parts) Apply(part, cases, depth + 1);
  }
  for (const std::string_view keyword : {"anyOf", "oneOf"}) {
    if (const Json* branches = document_.Find(schema, keyword))
      Branch(*branches, keyword == "oneOf", cases, depth + 1);
  }
}

void SchemaCases::Branch(const Json& branches, bool only_one, std::vector<SchemaCase>& cases, int depth) {
  std::vector<SchemaCase> all;
  for (const Json& branch : branches) {
    for (const SchemaCase& one : cases) grammar_.Spend(CaseBytes(one));
    std::vector<SchemaCase> taken = cases;
    Apply(branch, taken, depth);
    for (SchemaCase& one : taken) {
      if (only_one) {
        grammar_.Spend(2 * static_cast<int64_t>(sizeof(SchemaCase::Rival) * branches.size()));
        for (const Json& other : branches) {
          if (&other != &branch) one.rivals.push_back({&other, &branches});
        }
      }
      all.push_back(std::move(one));
    }
  }
  cases = std::move(all);
}

std::vector<const Json*> SchemaCases::Values(const SchemaCase& one, std::string_view keyword) const {
  std::vector<const Json*> values;
  for (const Json* schema : one.schemas) {
    if (const Json* value = document_.Find(*schema, keyword)) values.push_back(value);
  }
  return values;
}

// Before draft 2020-12, a list under `items` has the place of `prefixItems`.
const Json* SchemaCases::Positions(const Json& schema) const {
  const Json* items = document_.Find(schema, "items");
  return items != nullptr && items->is_array() ? items : document_.Find(schema, "prefixItems");
}

Schemas SchemaCases::OfItem(const SchemaCase& one, size_t index) const {
  Schemas found;
  for (const Json* schema : one.schemas) {
    const Json* positions = Positions(*schema);
    const Json* item = document_.Find(*schema, "items");
    if (item != nullptr && item->is_array()) item = document_.Find(*schema, "additionalItems");
    if (item == nullptr) item = document_.Find(*schema, "unevaluatedItems");
    if (positions != nullptr && index < positions->size()) item = &(*positions)[index];
    if (item != nullptr) found.push_back(item);
  }
  return found;
}

Schemas SchemaCases::OfMember(const SchemaCase& one, std::optional<std::string_view> name) const {
  Schemas found;
  for (const Json* schema : one.schemas) {
    const Json* properties = document_.Find(*schema, "properties");
    const Json* patterns = document_.Find(*schema, "patternProperties");
    if (name && properties != nullptr && properties->contains(*name)) {
      found.push_back(&properties->at(*name));
    } else if (patterns != nullptr && !patterns->empty()) {
      // A dictionary's keys are written to match its one pattern. Whether a name matches is not known.
      if (!name) found.push_back(&patterns->front());
    } else if (const Json* others = document_.Find(*schema, "additionalProperties")) {
      found.push_back(others);
    } else if (const Json* rest = document_.Find(*schema, "unevaluatedProperties")) {
      found.push_back(rest);
    }
  }
  return found;
}

void SchemaCases::Merge(SchemaCase& one) const {
  for (const Json* schema : one.schemas) {
    MergeTypes(*schema, one);
    MergeNumbers(*schema, one.numbers);
    const auto count = [&](std::string_view keyword, int64_t fallback) {
      const Json* value = document_.Find(*schema, keyword);
      return value == nullptr ? fallback
                              : static_cast<int64_t>(std::min<long double>(Exact(*value), CountRange::kAny));
    };
    one.length = one.length.Within({count("minLength", 0), count("maxLength", CountRange::kAny)});
    one.items = one.items.Within({count("minItems", 0), count("maxItems", CountRange::kAny)});
    one.members = one.members.Within({count("minProperties", 0), count("maxProperties", CountRange::kAny)});
    if (const Json* positions = Positions(*schema))
      one.positions = std::max(one.positions, positions->size());

    // By themselves these two mean what `additionalProperties` and `items` do.
    for (const std::string_view keyword : {"unevaluatedProperties", "unevaluatedItems"}) {
      const Json* rest = document_.Find(*schema, keyword);
      if (rest == nullptr || *rest == true) continue;
      for (const std::string_view other : {"$ref", "allOf", "anyOf", "oneOf"}) {
        if (schema->contains(other)) document_.RefuseUnenforced(*rest, Format("beside '{}'", other));
      }
    }
  }
  MergeNames(one);
  MergeConstants(one);
}

void SchemaCases::MergeTypes(const Json& schema, SchemaCase& one) const {
  for (const auto& [keyword, types] : kTypeHints) {
    if (document_.Find(schema, keyword) != nullptr) one.hinted |= types;
  }
  const Json* names = document_.Find(schema, "type");
  if (names == nullptr) return;
  uint32_t types = 0;
  for (const Json& name : *names) {  // A lone value is a list of one.
    const auto& text = name.get_ref<const std::string&>();
    const auto* known = std::ranges::find(kTypeNames, text, &NamedTypes::name);
    if (known == kTypeNames.end()) {
      document_.Refuse(
          *names,
          Format("where {} is not null, boolean, integer, number, string, array or object", Quoted(text)));
      return;
    }
    types |= known->types;
  }
  one.types &= types;
}

void SchemaCases::MergeNumbers(const Json& schema, NumberRange& numbers) const {
  // For an upper bound it gives the negative, so that both sides can be taken alike.
  const auto bound = [&](std::string_view inclusive_keyword, std::string_view exclusive_keyword,
                         double side) {
    const Json* inclusive = document_.Find(schema, inclusive_keyword);
    const Json* exclusive = document_.Find(schema, exclusive_keyword);
    if (exclusive != nullptr && exclusive->is_boolean()) exclusive = *exclusive == true ? inclusive : nullptr;
    return std::max(inclusive != nullptr ? side * Exact(*inclusive) : -NumberRange::kInfinity,
                    exclusive != nullptr ? side * Beyond(*exclusive, side) : -NumberRange::kInfinity);
  };
  numbers.least = std::max(numbers.least, bound("minimum", "exclusiveMinimum", 1));
  numbers.most = std::min(numbers.most, -bound("maximum", "exclusiveMaximum", -1));

  const Json* step = document_.Find(schema, "multipleOf");
  if (step == nullptr) return;
  const bool is_usable = JsonTypes::Of(*step) == JsonTypes::kInteger && *step <= kLargestMultiple;
  const int64_t multiple =
      is_usable ? std::lcm(std::max<int64_t>(numbers.multiple_of, 1), step->get<int64_t>()) : 0;
  if (is_usable && multiple <= kLargestMultiple) {
    numbers.multiple_of = multiple;
  } else {
    document_.RefuseUnenforced(*step, Format("unless it is a whole number up to {}", kLargestMultiple));
  }
}

void SchemaCases::MergeNames(SchemaCase& one) const {
  std::set<std::string_view> seen;
  const auto add = [&](std::string_view name) {
    grammar_.Spend(128 + std::ssize(name));
    if (seen.insert(name).second) one.names.push_back(name);
  };
  const std::vector<const Json*> listed = Values(one, "properties");
  for (const Json* properties : listed) {
    for (auto member = properties->begin(); member != properties->end(); ++member) add(member.key());
  }
  for (const Json* names : Values(one, "required")) {
    for (const Json& name : *names) add(one.required.emplace_back(name.get_ref<const std::string&>()));
  }
  std::ranges::sort(one.required);
  one.required.erase(std::ranges::unique(one.required).begin(), one.required.end());
  // pydantic does not require a tag that has a default, but cannot read a union's value without it.
  for (const Json* discriminator : Values(one, "discriminator")) {
    const auto name = discriminator->find("propertyName");
    if (name != discriminator->end() && name->is_string()) one.tag = name->get_ref<const std::string&>();
  }
  // An empty `properties` is how a tool says that it takes nothing.
  one.is_dictionary = one.names.empty() && (listed.empty() || !OfMember(one, std::nullopt).empty());
}

void SchemaCases::MergeConstants(SchemaCase& one) const {
  std::optional<std::vector<const Json*>> common;
  const auto keep = [&](const std::vector<const Json*>& listed) {
    if (!common) {
      common = listed;
      return;
    }
    for (const Json* value : listed) grammar_.Spend(std::ssize(*common) * std::ssize(value->dump()) / 8 + 1);
    std::erase_if(*common, [&](const Json* value) {
      return std::ranges::none_of(listed, [&](const Json* other) { return *other == *value; });
    });
  };
  for (const Json* value : Values(one, "const")) keep({value});
  for (const Json* values : Values(one, "enum")) {
    grammar_.Spend(32 * std::ssize(*values));
    std::vector<const Json*> listed;
    for (const Json& value : *values) listed.push_back(&value);
    keep(listed);
  }
  if (!common) return;
  one.constants_cost = ComparingCost(*common);
  grammar_.Spend(one.constants_cost);
  std::erase_if(*common, [&](const Json* value) { return !one.MayAllow(*value); });
  one.types = 0;
  for (const Json* value : *common) one.types |= JsonTypes::Of(*value);
  one.constants = std::move(common);
}

void SchemaCases::CheckRivals(const SchemaCase& one) {
  for (const auto& [schema, keyword] : one.rivals) {
    if (AreApart(one, {schema}, 0)) continue;
    if (keyword->is_array()) {
      document_.Refuse(
          *keyword,
          "which cannot be enforced where a value may match two of its branches; use 'anyOf', or "
          "give each branch a required property with a 'const' of its own");
    } else {
      document_.RefuseUnenforced(*keyword);
    }
    return;
  }
}

bool SchemaCases::AreApart(const SchemaCase& ours, const Schemas& theirs, int depth) {
  return std::ranges::all_of(Of(theirs),
                             [&](const SchemaCase& other) { return AreApart(ours, other, depth); });
}

bool SchemaCases::AreApart(const SchemaCase& ours, const SchemaCase& theirs, int depth) {
  grammar_.Spend(16);
  if (ours.constants) {
    grammar_.Spend(ours.constants_cost * (theirs.constants ? std::ssize(*theirs.constants) + 1 : 1));
    return std::ranges::none_of(*ours.constants, [&](const Json* value) { return theirs.MayAllow(*value); });
  }
  if (theirs.constants) {
    grammar_.Spend(theirs.constants_cost);
    const auto may_be_written = [&](const Json* value) { return ours.MayAllow(*value); };
    if (std::ranges::none_of(*theirs.constants, may_be_written)) return true;
  }
  uint32_t common = ours.WrittenTypes() & theirs.types;
  if (ours.numbers.most < theirs.numbers.least || ours.numbers.least > theirs.numbers.most)
    common &= ~JsonTypes::kNumber;
  if (ours.length.Within(theirs.length).empty()) common &= ~JsonTypes::kString;
  if (ours.items.Within(theirs.items).empty()) common &= ~JsonTypes::kArray;
  return common == 0 || (common == JsonTypes::kObject && AreObjectsApart(ours, theirs, depth));
}

bool SchemaCases::AreObjectsApart(const SchemaCase& ours, const SchemaCase& theirs, int depth) {
  if (ours.is_dictionary || depth == kDeepestComparison) return false;
  grammar_.Spend(std::ssize(ours.names) * std::ssize(theirs.required));
  const auto is_never_written = [&](std::string_view name) {
    return std::ranges::count(ours.names, name) == 0;
  };
  if (std::ranges::any_of(theirs.required, is_never_written)) return true;
  return std::ranges::any_of(ours.names, [&](std::string_view name) {
    if (!ours.IsAlwaysWritten(name) && !theirs.IsRequired(name)) return false;
    return std::ranges::all_of(Of(OfMember(ours, name)), [&](const SchemaCase& member) {
      return AreApart(member, OfMember(theirs, name), depth + 1);
    });
  });
}

}  // namespace ballast
