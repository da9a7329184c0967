#include "core/grammar/schema_document.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>
#include <vector>

#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

constexpr int64_t kLongestSchema = 256 * kKiB;

bool IsSchema(const Json& value) { return value.is_object() || value.is_boolean(); }
bool IsString(const Json& value) { return value.is_string(); }

// What a keyword's value must be, if it is not.
std::string_view Expectation(std::string_view keyword, const Json& value) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, keyword) != names.end();
  };
  const auto list_of = [&](bool (*test)(const Json&)) {
    return value.is_array() && std::ranges::all_of(value, test);
  };
  const auto unless = [](bool is_right, std::string_view what) { return is_right ? "" : what; };
  if (among({"$ref", "pattern", "format"})) return unless(value.is_string(), "a string");
  if (among({"minimum", "maximum"})) return unless(value.is_number(), "a number");
  // Draft 4 and OpenAPI 3.0 have these as flags.
  if (among({"exclusiveMinimum", "exclusiveMaximum"}))
    return unless(value.is_number() || value.is_boolean(), "a number");
  if (keyword == "multipleOf") return unless(value.is_number() && value > 0, "a number above 0");
  if (among({"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"})) {
    return unless(value.is_number() && value >= 0 && std::trunc(value.get<double>()) == value.get<double>(),
                  "a whole number, 0 or more");
  }
  if (keyword == "uniqueItems") return unless(value.is_boolean(), "true or false");
  if (keyword == "enum") return unless(value.is_array(), "a list");
  if (keyword == "type") return unless(value.is_string() || list_of(IsString), "a name or a list of names");
  if (keyword == "required") return unless(list_of(IsString), "a list of names");
  if (among({"allOf", "anyOf", "oneOf", "prefixItems"}))
    return unless(list_of(IsSchema), "a list of schemas");
  if (among({"properties", "patternProperties"}))
    return unless(value.is_object() && std::ranges::all_of(value, IsSchema), "an object of schemas");
  if (keyword == "items") return unless(IsSchema(value) || list_of(IsSchema), "a schema");
  if (among({"not", "additionalItems", "unevaluatedItems", "additionalProperties", "unevaluatedProperties",
             "propertyNames"}))
    return unless(IsSchema(value), "a schema");
  return "";
}

struct PathStep {
  const Json* parent;
  std::string key;
};

// The steps from `from` down to `to`, the last one first.
bool FindSteps(const Json& from, const Json& to, std::vector<PathStep>& steps) {
  if (&from == &to) return true;
  if (!from.is_structured()) return false;
  for (const auto& child : from.items()) {
    if (FindSteps(child.value(), to, steps)) {
      steps.push_back({&from, child.key()});
      return true;
    }
  }
  return false;
}

std::vector<PathStep> StepsTo(const Json& root, const Json& value) {
  std::vector<PathStep> steps;
  FindSteps(root, value, steps);
  return steps;
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size()) {
      const char* end = &text[i + 2] + 1;
      uint8_t value = 0;
      if (std::from_chars(&text[i + 1], end, value, 16).ptr == end) {
        byte = value;
        i += 2;
      }
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

// An `$id` below the root, which changes what the references under it mean.
const Json* FindRebasedReference(const Json& value, bool is_root, bool rebased) {
  if (!value.is_structured()) return nullptr;
  const auto id = value.find("$id");
  rebased = rebased || (!is_root && id != value.end() && id->is_string() &&
                        !id->get_ref<const std::string&>().starts_with('#'));
  if (const auto reference = value.find("$ref");
      rebased && reference != value.end() && reference->is_string())
    return &*reference;
  for (const Json& child : value) {
    if (const Json* found = FindRebasedReference(child, false, rebased)) return found;
  }
  return nullptr;
}

}  // namespace

SchemaDocument::SchemaDocument(std::string_view text, std::string subject, bool lenient, Ebnf& grammar)
    : subject_(std::move(subject)), lenient_(lenient), grammar_(grammar) {
  if (std::ssize(text) > kLongestSchema) {
    FailArgument("{} has {} bytes, and the most is {}; shorten it", subject_, text.size(), kLongestSchema);
  }
  // An error quotes the last token, several times over.
  grammar.Spend(MeasureJson(text, subject_).parsing + 4 * std::ssize(text));
  try {
    root_ = Json::parse(text);
  } catch (const Json::parse_error& error) {
    FailArgument("{} is not valid JSON, at byte {}", subject_, error.byte);
  } catch (const Json::out_of_range&) {
    FailArgument("{} has a number that is too large", subject_);
  }
  if (!IsSchema(root_)) FailArgument("{} must be a JSON object", subject_);
  if (const Json* reference = FindRebasedReference(root_, true, false))
    RefuseUnenforced(*reference, "under an '$id' other than the root's");
}

const Json* SchemaDocument::Find(const Json& schema, std::string_view keyword) const {
  grammar_.Spend(std::ssize(schema));
  const auto found = schema.find(keyword);
  // Some libraries write null for what is not set.
  if (found == schema.end() || (found->is_null() && keyword != "const")) return nullptr;
  if (keyword != "enum" && found->is_structured()) grammar_.Spend(std::ssize(*found));
  const std::string_view expected = Expectation(keyword, *found);
  if (expected.empty()) return &*found;
  Refuse(*found, Format("but it must be {}", expected));
  return nullptr;
}

const Json* SchemaDocument::Resolve(const Json& reference) const {
  const auto& text = reference.get_ref<const std::string&>();
  constexpr int64_t kSearchBytes = 256;
  grammar_.Spend(kSearchBytes + 64 * std::ssize(text));
  if (text != "#" && !text.starts_with("#/")) {
    Refuse(reference, Format("which is {}, but it must point into the same schema, as '#/$defs/name' does",
                             Quoted(text)));
    return nullptr;
  }
  try {
    const Json& target = root_.at(Json::json_pointer(PercentDecoded(text.substr(1))));
    if (IsSchema(target)) return &target;
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): it is refused below.
  }
  Refuse(reference, Format("which is {}, but there is no schema there", Quoted(text)));
  return nullptr;
}

void SchemaDocument::Refuse(const Json& value, std::string_view problem) const {
  if (lenient_) return;
  const PathStep last = StepsTo(root_, value).at(0);
  FailArgument("{} has {} at {}, {}", subject_, Quoted(last.key), Quoted(PathOf(*last.parent)), problem);
}

void SchemaDocument::RefuseUnenforced(const Json& value, std::string_view when) const {
  Refuse(value, Format("which cannot be enforced{}{}; leave it out, and check the answer yourself",
                       when.empty() ? "" : " ", when));
}

std::string SchemaDocument::PathOf(const Json& value) const {
  std::string path;
  for (const PathStep& step : StepsTo(root_, value)) path.insert(0, "/" + step.key);
  return "#" + path;
}

}  // namespace ballast
