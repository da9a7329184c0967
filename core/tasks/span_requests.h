#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/tasks/requests.h"

namespace ballast {

// Asks for the spans that a token classifier labels.
struct SpanLabelling {
  // transformers' aggregation strategies.
  enum class Aggregation : uint8_t {
    kNone,    // A span for each token.
    kSimple,  // Neighbouring tokens of one entity are joined.
    // So they are in these, after each word has been given one label: its first token's, the likeliest on
    // average, or that of its surest token.
    kFirst,
    kAverage,
    kMax,
  };

  Aggregation aggregation = Aggregation::kSimple;
  std::vector<std::string> ignored = {"O"};  // Spans with these labels are left out.
};

// Asks for the spans that answer questions.
struct QuestionAnswering {
  std::vector<std::string> questions;  // One for each text.
  int64_t top_k = 1;
  int64_t longest_answer = 15;    // In tokens.
  bool allow_impossible = false;  // The empty answer competes with the others.
  bool whole_words = true;
};

struct SpanRequest {
  ModelRef model;
  std::vector<std::string> texts;
  std::variant<SpanLabelling, QuestionAnswering> task;
  // A long text is read in windows of this many tokens, with the question and the special tokens. Each shares
  // `stride` of the text's tokens with the one before.
  std::optional<int64_t> window;
  std::optional<int64_t> stride;
};

struct Span {
  std::string label;  // Empty for an answer.
  float score = 0;
  std::string text;
  int64_t start = 0;  // These two count code points.
  int64_t end = 0;
  int64_t start_byte = 0;
  int64_t end_byte = 0;
};

struct FoundSpans {
  std::vector<std::vector<Span>> of_texts;  // Labelled spans are in the text's order, and answers best first.
  int64_t tokens = 0;                       // Of all the windows.
};

}  // namespace ballast
