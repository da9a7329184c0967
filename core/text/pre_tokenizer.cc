#include "core/text/pre_tokenizer.h"

#include <array>
#include <string>

#include "core/text/byte_level.h"
#include "core/text/pattern.h"
#include "core/text/pipeline_steps.h"

namespace ballast {
namespace {

using PreTokenizerStep = PreTokenizer::Step;
using Heap = std::pmr::memory_resource;

// What becomes of the matches when text is split on a pattern.
enum class Delimiter : uint8_t { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

constexpr std::string_view kPunctuation = R"([\p{P}!-/:-@\[-`{-~])";
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

Delimiter ReadDelimiter(const JsonValue& behavior) {
  constexpr std::array<std::string_view, 5> kNames = {"Removed", "Isolated", "MergedWithPrevious",
                                                      "MergedWithNext", "Contiguous"};
  return behavior.present() ? static_cast<Delimiter>(behavior.OneOf(kNames)) : Delimiter::kIsolated;
}

bool Joins(Delimiter delimiter, bool previous_matched, bool matched) {
  if (delimiter == Delimiter::kMergedWithPrevious) return matched && !previous_matched;
  if (delimiter == Delimiter::kMergedWithNext) return previous_matched && !matched;
  return delimiter == Delimiter::kContiguous && matched == previous_matched;
}

PreTokenizerStep SplitOn(const Pattern& pattern, Delimiter delimiter, bool invert = false) {
  return [=](TextPiece piece, Heap* heap, const PieceSink& sink) {
    // Matches and the gaps between them are gathered into [begin, end) until one does not join it.
    size_t begin = 0;
    size_t end = 0;
    bool last_matched = false;
    const auto flush = [&] {
      if (begin == end || (last_matched && delimiter == Delimiter::kRemoved)) return true;
      return sink(piece.Part(begin, end - begin));
    };
    const auto extend = [&](size_t to, bool matched) {
      if (!Joins(delimiter, last_matched, matched)) {
        if (!flush()) return false;
        begin = end;
      }
      end = to;
      last_matched = matched;
      return true;
    };
    // An empty match cuts the text too, but there are no empty gaps.
    const auto pass_gap = [&](size_t to) { return to == end || extend(to, invert); };
    Pattern::Scan scan(pattern, piece.text, heap);
    while (const std::optional<Pattern::Match> match = scan.Next()) {
      if (!pass_gap(match->begin) || !extend(match->end, !invert)) return false;
    }
    return pass_gap(piece.text.size()) && flush();
  };
}

bool PrefixSpace(TextPiece piece, Heap* heap, const PieceSink& sink) {
  if (piece.text.starts_with(' ')) return sink(piece);
  Rewriter spaced(piece, heap);
  spaced.Put(" ", piece.text);
  spaced.Keep(piece.text);
  return sink(spaced.result());
}

bool SpellBytes(TextPiece piece, Heap* heap, const PieceSink& sink) {
  Rewriter spelled(piece, heap);
  for (const char& byte : piece.text) spelled.Put(ByteLevelSpelling(byte), {&byte, 1});
  return sink(spelled.result());
}

PreTokenizerStep MarkSpaces(const Metaspace& metaspace) {
  return [metaspace, space = Pattern::Literal(" ")](TextPiece piece, Heap* heap, const PieceSink& sink) {
    const bool prepend = metaspace.prepend == Metaspace::Prepend::kAlways ||
                         (metaspace.prepend == Metaspace::Prepend::kFirst && piece.leads);
    Rewriter marked(piece, heap);
    if (prepend && !piece.text.starts_with(' ') && !piece.text.starts_with(metaspace.mark))
      marked.Put(metaspace.mark, piece.text);
    marked.Replace(space, metaspace.mark);
    return sink(marked.result());
  };
}

void AddSteps(std::string_view type, const JsonValue& step, std::vector<PreTokenizerStep>& steps) {
  if (type == "ByteLevel") {
    if (step["add_prefix_space"].BoolOr(true)) steps.emplace_back(PrefixSpace);
    if (step["use_regex"].BoolOr(true)) steps.push_back(SplitOn(Pattern(kGpt2Words), Delimiter::kIsolated));
    steps.emplace_back(SpellBytes);
  } else if (type == "Split") {
    steps.push_back(SplitOn(Pattern::Read(step["pattern"]), ReadDelimiter(step["behavior"]),
                            step["invert"].BoolOr(false)));
  } else if (type == "Metaspace") {
    const Metaspace metaspace(step);
    steps.push_back(MarkSpaces(metaspace));
    if (step["split"].BoolOr(true)) {
      steps.push_back(SplitOn(Pattern::Literal(metaspace.mark), Delimiter::kMergedWithNext));
    }
  } else if (type == "Digits") {
    const bool individual = step["individual_digits"].BoolOr(false);
    steps.push_back(SplitOn(Pattern(R"(\p{N})"), individual ? Delimiter::kIsolated : Delimiter::kContiguous));
  } else if (type == "Punctuation") {
    steps.push_back(SplitOn(Pattern(kPunctuation), ReadDelimiter(step["behavior"])));
  } else if (type == "Whitespace") {
    const std::string word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";
    steps.push_back(SplitOn(Pattern("[" + word + "]+|[^" + word + R"(\s]+)"), Delimiter::kRemoved, true));
  } else {
    steps.push_back(SplitOn(Pattern(R"(\s+)"), Delimiter::kRemoved));
    if (type == "BertPreTokenizer") steps.push_back(SplitOn(Pattern(kPunctuation), Delimiter::kIsolated));
  }
}

}  // namespace

PreTokenizer::PreTokenizer(std::span<const JsonValue> steps) {
  constexpr std::array<std::string_view, 8> kTypes = {"ByteLevel",       "Split",           "Metaspace",
                                                      "Digits",          "Punctuation",     "Whitespace",
                                                      "WhitespaceSplit", "BertPreTokenizer"};
  for (const JsonValue& step : steps) {
    AddSteps(kTypes[step["type"].OneOf(kTypes)], step, steps_);
  }
}

bool PreTokenizer::Split(TextPiece piece, Heap* heap, const PieceSink& sink) const {
  if (piece.text.empty()) return true;
  std::vector<PieceSink> chain(steps_.size() + 1, sink);
  for (size_t i = 0; i < steps_.size(); ++i) {
    chain[i] = [&, i](TextPiece part) { return steps_[i](part, heap, chain[i + 1]); };
  }
  return chain[0](piece);
}

}  // namespace ballast
