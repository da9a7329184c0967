#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ballast::jinja {

struct Expression {
  enum class Kind : uint8_t {
    kNothing,  // A part that is left out.
    kString,
    kNumber,
    kName,
    kList,
    kTuple,
    kDict,       // Keys and values in turn.
    kAttribute,  // operands[0].text
    kIndex,
    kSlice,  // The value, then start, stop and step.
    kCall,   // The function, and then its arguments; likewise the next three, whose name is `text`.
    kMethod,
    kFilter,
    kTest,
    kKeyword,  // An argument by name.
    kUnary,
    kBinary,
    kChain,   // Comparisons, each a kUnary of its right side.
    kChoice,  // The condition, then each value.
  };

  Kind kind = Kind::kNothing;
  std::string text;
  std::vector<Expression> operands;
  int32_t depth = 0;
};

struct Statement {
  enum class Kind : uint8_t {
    kText,
    kOutput,  // {value}
    kIf,      // {condition}
    kFor,     // {target, values, condition}
    kSet,     // {target, value}; a block's value is in terms of the name "", which is its body's text.
    kFilter,  // {value}, likewise.
    kMacro,   // Its parameters, each a kKeyword with any default.
    kScope,
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kText;
  int32_t line = 0;
  std::string text;
  std::vector<Expression> expressions;
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};

// A bound on what parsing takes, for each byte of the source.
inline constexpr int64_t kSyntaxBytes = 256;

// Throws kFailedPrecondition with the line, naming what is not supported.
std::vector<Statement> Parse(std::string_view source);

}  // namespace ballast::jinja
