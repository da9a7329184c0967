#pragma once

#include <cstdint>
#include <memory_resource>
#include <span>
#include <string_view>

#include "core/tasks/embed/encoder_input.h"
#include "core/tasks/span_requests.h"

namespace ballast {

// The part of a text that one sequence holds.
struct TextWindow {
  int64_t text_index = 0;
  std::string_view text;  // All of it.
  std::span<const TokenId> ids;
  std::span<const TokenPlace> places;
  int64_t first_row = 0;  // Of its first token, after the question and the special tokens.
};

// A span that a window's logits point to.
struct Candidate {
  TextRange range;
  float score = 0;
  std::string_view label;
};

// The texts of a span request, tokenized and cut into windows. It refers to the request.
struct SpanInput : EncoderInput {
  // Throws kInvalidArgument, or kResourceExhausted for too many windows.
  SpanInput(const SpanRequest& request, const Model& model, MemoryManager& memory);

  std::pmr::vector<LocatedTokens> texts{&heap};
  std::pmr::vector<TextWindow> windows{&heap};  // One for each sequence, text after text.
};

}  // namespace ballast
