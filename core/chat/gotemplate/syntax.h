#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Go's text/template language, as far as Ollama's templates use it.
namespace ballast::gotemplate {

struct Term {
  enum class Kind : uint8_t {
    kDot,
    kVariable,  // `text` is its name, with the $.
    kFunction,
    kString,
    kNumber,
    kBool,
    kNil,
    kCommand,   // A function and its arguments, or a lone value.
    kPipeline,  // Commands, each of which gives the next its last argument.
  };

  Kind kind = Kind::kDot;
  std::string text;
  std::vector<std::string_view> fields;  // Looked up in turn, in what the rest gives.
  std::vector<Term> operands;
};

struct Node {
  enum class Kind : uint8_t { kText, kAction, kIf, kWith, kRange, kBreak, kContinue };

  Kind kind = Kind::kText;
  bool declares = false;  // Its variables are new ones.
  int32_t line = 0;
  std::string_view text;
  std::vector<std::string_view> variables;  // Which take the pipeline's value.
  Term pipeline;
  std::vector<Node> body;
  std::vector<Node> otherwise;
};

// A bound on what parsing takes, for each byte of the source.
inline constexpr int64_t kSyntaxBytes = 256;

// The nodes refer to `source`. Throws kFailedPrecondition with the line, naming what is not supported.
std::vector<Node> Parse(std::string_view source);

}  // namespace ballast::gotemplate
