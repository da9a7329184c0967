#pragma once

#include <cstdint>

#include "core/state/state_layout.h"

namespace ballast {

// What a generation takes beside its steps and its state. The scheduler reserves by these, and the estimator
// adds them up.

// A reply exists as the engine's result, as a message, and as that message's bytes.
inline constexpr int64_t kReplyCopies = 3;
// Longer text extends a reply's reservation.
inline constexpr int64_t kTextBytesPerToken = 16;

// A sequence's tokens, with the keys and tables of its blocks.
int64_t SequenceBytes(const StateLayout& layout, int64_t tokens, bool conversation);

// A constrained answer takes these too, for a model with a `vocabulary` of that many tokens.

// While its grammar is written, from that many bytes of schemas and tools.
int64_t GrammarWritingBytes(int64_t input_bytes);
// The tokens' texts, which all of a model's grammars share.
int64_t GrammarVocabularyBytes(int64_t vocabulary);
// Beside those, while they are put in order, and then for a grammar of usual size. A larger one takes more.
int64_t GrammarWorkingBytes(int64_t vocabulary);
// What following an answer may take by its next token, once it holds `history` bytes.
int64_t MaskRoom(int64_t vocabulary, int64_t history);
// What that history usually grows by.
inline constexpr int64_t kMaskBytesPerTextByte = 256;

}  // namespace ballast
