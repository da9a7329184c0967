#pragma once

#include <string>
#include <string_view>

#include "core/formats/json_field.h"
#include "core/grammar/ebnf.h"

namespace ballast {

// A JSON Schema, parsed, with the means to say what is wrong in it and where.
class SchemaDocument {
 public:
  // Throws kInvalidArgument unless it is JSON within the limits. Messages call it `subject`. Its memory, and
  // the work of reading it, are counted against `grammar`.
  SchemaDocument(std::string_view text, std::string subject, bool lenient, Ebnf& grammar);
  SchemaDocument(const SchemaDocument&) = delete;
  SchemaDocument& operator=(const SchemaDocument&) = delete;

  const Json& root() const { return root_; }
  const std::string& subject() const { return subject_; }

  // A keyword's value, or null if it has none. One of the wrong type is refused.
  const Json* Find(const Json& schema, std::string_view keyword) const;
  // What a `$ref` refers to. Null only if the document is lenient.
  const Json* Resolve(const Json& reference) const;

  // Throws "SUBJECT has KEYWORD at PATH, <problem>", for the keyword whose value this is. If the document is
  // lenient it returns, and the caller goes on without that keyword.
  void Refuse(const Json& value, std::string_view problem) const;
  // Refuse(), as one that cannot be enforced, perhaps only `when` something is so.
  void RefuseUnenforced(const Json& value, std::string_view when = "") const;
  // As in "#/properties/age".
  std::string PathOf(const Json& value) const;

 private:
  const std::string subject_;
  const bool lenient_;
  Ebnf& grammar_;
  Json root_;
};

}  // namespace ballast
