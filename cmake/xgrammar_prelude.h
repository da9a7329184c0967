// Read before each of XGrammar's sources, to change how the library reports, and to leave parts of it out.
#pragma once

#include <xgrammar/grammar.h>

#include <sstream>
#include <stdexcept>

#include "support/logging.h"
#include "support/utils.h"

namespace xgrammar {

// The library's own macros throw from a destructor, which ends the process if an allocation is refused while
// the message is being written.
struct Thrower {
  [[noreturn]] void operator&(const std::ostream& message) const {
    throw std::invalid_argument(static_cast<const std::ostringstream&>(message).str());
  }
};

// The converters that are not compiled, in place of their headers.
#define XGRAMMAR_JSON_SCHEMA_CONVERTER_H_
#define XGRAMMAR_LARK_CONVERTER_H_
#define XGRAMMAR_REGEX_CONVERTER_H_
#define XGRAMMAR_STRUCTURAL_TAG_H_

template <typename Result>
struct Absent {
  template <typename... Arguments>
  Result operator()(const Arguments&... /*arguments*/) const {
    throw std::logic_error("only EBNF is compiled");
  }
};

inline constexpr Absent<Grammar> JSONSchemaToGrammar, LarkToGrammar;
inline constexpr Absent<std::string> RegexToEBNF;
inline constexpr Absent<Result<Grammar, StructuralTagError>> StructuralTagToGrammar;

}  // namespace xgrammar

#undef XGRAMMAR_LOG_FATAL
#define XGRAMMAR_LOG_FATAL ::xgrammar::Thrower() & std::ostringstream().flush()

// A warning says that a part of a grammar is ignored, so the grammar is refused.
#undef XGRAMMAR_LOG_WARNING
#define XGRAMMAR_LOG_WARNING XGRAMMAR_LOG_FATAL

#undef XGRAMMAR_CHECK
#define XGRAMMAR_CHECK(condition) \
  if (!(condition)) XGRAMMAR_LOG_FATAL

#undef XGRAMMAR_ICHECK
#define XGRAMMAR_ICHECK(condition) XGRAMMAR_CHECK(condition) << "the check " #condition " failed "
