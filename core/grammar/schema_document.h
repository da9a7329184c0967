#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "core/grammar/ebnf.h"

namespace ballast {

// The answer has an object's members in the schema's order.
using SchemaJson = nlohmann::ordered_json;

// A JSON Schema, parsed, with the means to say what is wrong in it and where.
class SchemaDocument {
 public:
  // Throws kInvalidArgument unless it is JSON within the limits. Messages call it `subject`. Its memory, and
  // the work of reading it, are counted against `grammar`.
  SchemaDocument(std::string_view text, std::string subject, bool lenient, Ebnf& grammar);
  SchemaDocument(const SchemaDocument&) = delete;
  SchemaDocument& operator=(const SchemaDocument&) = delete;

  const SchemaJson& root() const { return root_; }
  const std::string& subject() const { return subject_; }

  // A keyword's value, or null if it has none. One of the wrong type is refused.
  const SchemaJson* Find(const SchemaJson& schema, std::string_view keyword) const;
  // What a `$ref` refers to. Null only if the document is lenient.
  const SchemaJson* Resolve(const SchemaJson& reference) const;

  // Throws "SUBJECT has KEYWORD at PATH, <problem>", for the keyword whose value this is. If the document is
  // lenient it returns, and the caller goes on without that keyword.
  void Refuse(const SchemaJson& value, std::string_view problem) const;
  // Refuse(), as one that cannot be enforced, perhaps only `when` something is so.
  void RefuseUnenforced(const SchemaJson& value, std::string_view when = "") const;
  // As in "#/properties/age".
  std::string PathOf(const SchemaJson& value) const;

 private:
  const std::string subject_;
  const bool lenient_;
  Ebnf& grammar_;
  SchemaJson root_;
};

}  // namespace ballast
