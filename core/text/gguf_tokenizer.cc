#include "core/text/gguf_tokenizer.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <utility>

#include "core/base/base64.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/text/standard_steps.h"

namespace ballast {
namespace {

constexpr int64_t kAddedEntryBytes = 768;  // In the document, beside its text.

// The converter marks the start of a word where BERT marks its other pieces. Older ones leave [unused0]
// alone.
std::string AsWordPiece(std::string_view text, GgufVocabulary::Type type) {
  if (type == GgufVocabulary::Type::kControl || type == GgufVocabulary::Type::kUnknown)
    return std::string(text);
  if (text.starts_with(kSpaceMark) && text != kSpaceMark) return std::string(text.substr(kSpaceMark.size()));
  if (type == GgufVocabulary::Type::kUserDefined || (text.starts_with('[') && text.ends_with(']')))
    return std::string(text);
  return Format("##{}", text);
}

std::string WithSpacesMarked(std::string_view text) {
  std::string marked;
  for (const char& byte : text) marked += byte == ' ' ? kSpaceMark : std::string_view(&byte, 1);
  return marked;
}

// Some of Ollama's files have the base64 itself, cut into a list of strings.
std::string AsBase64(const GgufList& map) {
  if (map.type != GgufType::kString) return EncodeBase64(map.file->Read(map.offset, map.count));
  std::string text;
  GgufCursor items = map.Items();
  for (int64_t i = 0; i < map.count; ++i) text += items.String();
  return text;
}

}  // namespace

void GgufTokenizer::ForEachToken(const std::function<void(const Token&)>& visit) const {
  using Type = GgufVocabulary::Type;
  std::optional<TokenId> lost_mask = lost_mask_;
  Token token;
  vocabulary_.ForEach([&](TokenId id, std::string_view text, Type type) {
    if (ValidUtf8Prefix(text) != text.size())
      FailFile("{}: token {} is not UTF-8", file()->path().native(), id);
    if (id == lost_mask || text == "<mask>") lost_mask.reset();
    const bool user_defined = type == Type::kUserDefined;
    const bool mark = marks_are_special_ && (text.starts_with("<|") || text.ends_with("|>"));
    token.id = id;
    token.added = type != Type::kOrdinary;
    token.special = token.added && (!user_defined || mark);
    if (kind_ == Kind::kWordPiece) {
      token.text = AsWordPiece(text, type);
    } else if (kind_ == Kind::kByteFallback && user_defined && !prepends_space_) {
      token.text = WithSpacesMarked(text);
    } else {
      token.text = text;
    }
    visit(token);
  });
  if (lost_mask) visit({.id = *lost_mask, .text = "<mask>", .added = true, .special = true});
}

TokenizerSizes GgufTokenizer::Measure(MemoryManager& memory) const {
  const Reservation buffers =
      memory.Reserve(Purpose::kMetadata, Lifetime::kModel, GgufVocabulary::kReadingBytes);
  TokenizerSizes sizes{
      .largest_id = static_cast<TokenId>(vocabulary_.tokens.count - 1),
      .scores = vocabulary_.scores ? vocabulary_.tokens.count : 0,
      .document_bytes = JsonValue::kExpansion * std::ssize(stages_) + GgufVocabulary::kReadingBytes,
      .step_bytes = pattern_bytes_};
  ForEachToken([&](const Token& token) {
    ++sizes.tokens;
    sizes.token_bytes += std::ssize(token.text);
    if (!token.added) return;
    sizes.document_bytes += kAddedEntryBytes + 3 * std::ssize(token.text);
    sizes.added_token_bytes += kAddedTokenBytes + 2 * std::ssize(token.text);
  });
  if (vocabulary_.merges) {
    sizes.merge_halves = 2 * vocabulary_.merges->count;
    sizes.merge_bytes = vocabulary_.merges->text_bytes();
  }
  if (character_map_) {
    const bool strings = character_map_->type == GgufType::kString;
    const int64_t bytes = strings ? character_map_->text_bytes() : character_map_->count;
    sizes.document_bytes += 8 * bytes;  // It passes through base64, as in tokenizer.json, and is copied.
    sizes.step_bytes += bytes;
  }
  return sizes;
}

void GgufTokenizer::ReadMerges(MergeList& merges) const {
  if (!vocabulary_.merges) return;
  GgufCursor items = vocabulary_.merges->Items();
  for (int64_t rank = 0; rank < vocabulary_.merges->count; ++rank) {
    const std::string_view merge = items.String();
    const size_t space = merge.find(' ', 1);
    if (space == std::string_view::npos)
      FailFile("{}: merge {} is not a pair of tokens", file()->path().native(), rank);
    merges.AddHalf(merge.substr(0, space));
    merges.AddHalf(merge.substr(space + 1));
  }
}

JsonValue GgufTokenizer::Read(const TokenizerSizes& sizes, MemoryManager& memory,
                              TokenizerTables& tables) const {
  Reservation charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, sizes.document_bytes);
  nlohmann::json root = nlohmann::json::parse(stages_);
  nlohmann::json& added = root["added_tokens"] = nlohmann::json::array();
  tables.scores.resize(sizes.scores);
  std::optional<GgufCursor> scores;
  if (vocabulary_.scores) scores.emplace(*file(), vocabulary_.scores->offset);
  TokenId next_score = 0;
  ForEachToken([&](const Token& token) {
    tables.vocabulary.Add(token.text, token.id);
    // Padding and special tokens keep a score of 0, since Unigram's least decides that of unknown text.
    if (scores && vocabulary_.scores && token.id >= next_score) {
      scores->Skip((token.id - next_score) * SizeOf(vocabulary_.scores->type));
      const double score = scores->Number(vocabulary_.scores->type);
      if (!std::isfinite(score))
        FailFile("{}: the score of token {} is not a finite number", file()->path().native(), token.id);
      if (!token.special) tables.scores[token.id] = score;
      next_score = token.id + 1;
    }
    if (!token.added) return;
    const std::string& text = token.text;
    const bool spaced = text.find(' ') != std::string::npos || text.find(kSpaceMark) != std::string::npos;
    const bool normalized = !token.special && (kind_ == Kind::kWordPiece || (spaced && !prepends_space_));
    nlohmann::json& entry = added.emplace_back(nlohmann::json{
        {"id", token.id}, {"content", text}, {"special", token.special}, {"normalized", normalized}});
    if (mask_strips_left_ && (text == "<mask>" || text == "[MASK]")) entry["lstrip"] = true;
    if (added_strip_right_ && text != "<s>" && text != "<unk>" && text != "<|endoftext|>")
      entry["rstrip"] = true;
  });
  tables.vocabulary.Seal();
  ReadMerges(tables.merges);
  if (character_map_) {
    nlohmann::json& steps = root["normalizer"]["normalizers"];
    steps.insert(steps.begin(), nlohmann::json{{"type", "Precompiled"}});
    steps[0]["precompiled_charsmap"] = AsBase64(*character_map_);
  }
  return {std::move(root), file()->path(), std::move(charge)};
}

std::string GgufTokenizer::ContentKey(MemoryManager& memory) const {
  const Reservation buffer = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 256 * kKiB);
  Digest digest = Digest().With(stages_).WithNumbers(kind_, prepends_space_, mask_strips_left_,
                                                     added_strip_right_, marks_are_special_);
  for (const std::optional<GgufList>& list : {std::optional(vocabulary_.tokens), vocabulary_.types,
                                              vocabulary_.scores, vocabulary_.merges, character_map_}) {
    digest = digest.WithNumbers(list.has_value());
    if (list) digest = digest.WithNumbers(list->type).With(file()->Checksum(list->offset, list->bytes).Hex());
  }
  return digest.Hex();
}

}  // namespace ballast
