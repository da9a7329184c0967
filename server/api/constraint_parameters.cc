#include "server/api/constraint_parameters.h"

#include <utility>

namespace ballast {
namespace {

using MaybeConstraint = std::optional<Constraint>;

// Clients send an empty text for what they leave unset.
bool IsUnset(const Field& field) { return !field.present() || (field.is_string() && field.String().empty()); }

MaybeConstraint ReadSchema(const Field& schema) {
  if (IsUnset(schema)) return std::nullopt;
  if (schema.is_array() || schema.json().is_number()) schema.Refuse("but it must be a JSON Schema");
  return Constraint{Constraint::Kind::kSchema, schema.is_string() ? schema.String() : Dump(schema.json())};
}

MaybeConstraint ReadJsonObjectFlag(const Field& flag) {
  if (!flag.BoolOr(false)) return std::nullopt;
  return Constraint{Constraint::Kind::kJsonObject};
}

MaybeConstraint ReadRegex(const Field& regex) {
  if (IsUnset(regex)) return std::nullopt;
  return Constraint{Constraint::Kind::kRegex, regex.String()};
}

MaybeConstraint ReadChoices(const Field& list) {
  if (IsUnset(list) || list.Size() == 0) return std::nullopt;
  Constraint constraint{Constraint::Kind::kChoice};
  constraint.choices.reserve(list.Size());
  for (size_t i = 0; i < list.Size(); ++i) constraint.choices.push_back(list.At(i).String());
  return constraint;
}

// Any other member of vLLM's `structured_outputs` would change the answer, or is misspelt.
void RefuseOtherOutputs(const Field& outputs) {
  for (const auto& [name, value] : outputs.json().items()) {
    const bool is_read = name == "json" || name == "json_object" || name == "regex" || name == "choice";
    const bool is_moot = name == "disable_fallback" || value.is_null() || value == false;
    if (!is_read && !is_moot)
      outputs[name].Refuse("but only json, json_object, regex and choice are implemented");
  }
}

}  // namespace

MaybeConstraint ReadOutputFormat(const Field& format) {
  if (IsUnset(format) || (format.is_object() && format.json().empty())) return std::nullopt;
  const std::string type = format["type"].String();
  if (type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema")
    format["type"].Refuse("but it must be text, json_object or json_schema");
  // llama.cpp takes a schema with json_object too.
  const Field schema = format["json_schema"].present() ? format["json_schema"]["schema"] : format["schema"];
  if (MaybeConstraint constraint = ReadSchema(schema)) return constraint;
  if (type == "json_schema") schema.Refuse("but it must be a JSON Schema");
  return Constraint{Constraint::Kind::kJsonObject};
}

void ReadConstraint(const Field& parameters, MaybeConstraint& out) {
  const auto take = [&](const Field& field, MaybeConstraint (*read)(const Field&)) {
    MaybeConstraint given = read(field);
    if (!given) return;
    if (out) field.Refuse("but the request already has a constraint; give only one");
    out = std::move(given);
  };
  take(parameters["response_format"], ReadOutputFormat);
  take(parameters["json_schema"], ReadSchema);
  take(parameters["guided_json"], ReadSchema);
  take(parameters["guided_regex"], ReadRegex);
  take(parameters["guided_choice"], ReadChoices);
  const Field outputs = parameters["structured_outputs"];
  if (IsUnset(outputs)) return;
  take(outputs["json"], ReadSchema);
  take(outputs["json_object"], ReadJsonObjectFlag);
  take(outputs["regex"], ReadRegex);
  take(outputs["choice"], ReadChoices);
  RefuseOtherOutputs(outputs);
}

}  // namespace ballast
