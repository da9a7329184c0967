#include "core/text/tokenizer.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/text/tokenizer_file.h"
#include "core/text/word_list.h"

namespace ballast {
namespace {

constexpr int64_t kPipelineBytes = 128 * kKiB;  // The steps and their compiled patterns.
constexpr int64_t kAddedTokenBytes = 256;

// Files from before 2021 do not name their model.
std::string_view TypeOf(const JsonValue& model, bool scored) {
  constexpr std::array<std::string_view, 3> kTypes = {"BPE", "WordPiece", "Unigram"};
  return kTypes[model["type"].present()                       ? model["type"].OneOf(kTypes)
                : scored                                      ? 2
                : model["max_input_chars_per_word"].present() ? 1
                                                              : 0];
}

// The settings of a vocab.txt, if it has any.
std::optional<Path> ConfigOf(const Path& file) {
  const Path config = file.parent_path() / "tokenizer_config.json";
  return file.extension() == ".txt" && IdentifyFile(config) ? std::optional(config) : std::nullopt;
}

}  // namespace

Tokenizer::Tokenizer(const File& file, MemoryManager& memory)
    : heap_(memory.Reserve(Purpose::kMetadata, Tenure::kModel, 0)) {
  MeteredResource scratch(memory.Reserve(Purpose::kMetadata, Tenure::kModel, 0));
  MergeList merges(&scratch);
  std::pmr::vector<double> scores(&scratch);
  const std::optional<Path> config = ConfigOf(file.path());
  const JsonValue root = file.path().extension() == ".txt"
                             ? ReadWordList(file, config ? ReadTokenizerConfig(*config, memory) : JsonValue(),
                                            scratch, vocabulary_)
                             : ReadTokenizerFile(file, scratch, vocabulary_, merges, scores);
  const JsonValue model = root["model"];
  const std::string_view type = TypeOf(model, !scores.empty());
  if (vocabulary_.empty()) model.Refuse("which has no vocabulary");
  model_ = type == "BPE"         ? MakeBpe(model, vocabulary_, merges, &heap_)
           : type == "WordPiece" ? MakeWordPiece(model, vocabulary_)
                                 : MakeUnigram(model, vocabulary_, scores, &heap_);
  normalizer_ = Normalizer(root["normalizer"]);
  heap_.Add(kPipelineBytes + normalizer_.bytes());
  pre_tokenizer_ = PreTokenizer(root["pre_tokenizer"]);
  post_processor_ = PostProcessor(root["post_processor"]);
  decoder_ = TokenDecoder(root["decoder"]);
  longest_token_ = vocabulary_.longest();
  covers_every_byte_ = type == "BPE";
  ReadAddedTokens(root["added_tokens"]);
}

void Tokenizer::ReadAddedTokens(const JsonValue& tokens) {
  for (const JsonValue& entry : tokens.AsList()) {
    AddedToken token{.content = entry["content"].String(),
                     .id = static_cast<TokenId>(entry["id"].Int(0, kLargestTokenId)),
                     .special = entry["special"].BoolOr(false),
                     .single_word = entry["single_word"].BoolOr(false),
                     .strips_left = entry["lstrip"].BoolOr(false),
                     .strips_right = entry["rstrip"].BoolOr(false)};
    heap_.Add(kAddedTokenBytes + 2 * std::ssize(token.content));
    longest_token_ = std::max(longest_token_, std::ssize(token.content));
    added_[token.id] = token;
    if (entry["normalized"].BoolOr(!token.special)) {
      std::pmr::string storage(&heap_);
      token.content = std::string(normalizer_.Apply(token.content, storage));
      normalized_tokens_.Add(std::move(token));
    } else {
      raw_tokens_.Add(std::move(token));
    }
  }
}

TokenIds Tokenizer::EncodeWords(std::string_view text, int64_t limit, std::pmr::memory_resource* heap) const {
  if (const size_t valid = ValidUtf8Prefix(text); valid != text.size()) {
    FailArgument("the text is not valid UTF-8 at byte {}", valid);
  }
  TokenIds ids(heap);
  const std::function<bool(TokenId)> on_token = [&](TokenId id) {
    ids.push_back(id);
    return std::ssize(ids) <= limit;
  };
  const PieceSink on_word = [&](TextPiece word) {
    model_->Encode(word.text, ids);
    return std::ssize(ids) <= limit;
  };
  const PieceSink on_normalized = [&](TextPiece piece) { return pre_tokenizer_.Split(piece, heap, on_word); };
  const PieceSink on_raw = [&](TextPiece piece) {
    std::pmr::string storage(heap);
    return normalized_tokens_.Split({normalizer_.Apply(piece.text, storage), piece.leads}, on_normalized,
                                    on_token);
  };
  raw_tokens_.Split({text, true}, on_raw, on_token);
  return ids;
}

std::optional<TokenIds> Tokenizer::Encode(std::string_view text, int64_t limit, bool with_special_tokens,
                                          std::pmr::memory_resource* heap) const {
  // Normalizing can shorten text a few times over; past that, a huge prompt is refused without any work.
  if (covers_every_byte_ && std::ssize(text) / 4 > limit * longest_token_) return std::nullopt;
  TokenIds ids = EncodeWords(text, limit, heap);
  if (with_special_tokens) ids = post_processor_.Apply(ids, nullptr).ids;
  if (std::ssize(ids) > limit) return std::nullopt;
  return ids;
}

Encoding Tokenizer::EncodeTruncated(std::string_view text, int64_t limit,
                                    std::pmr::memory_resource* heap) const {
  const int64_t room = std::max<int64_t>(limit - post_processor_.SpecialCount(false), 0);
  TokenIds ids = EncodeWords(text, room, heap);
  ids.resize(std::min(std::ssize(ids), room));
  return post_processor_.Apply(ids, nullptr);
}

Encoding Tokenizer::JoinTruncated(const TokenIds& first, const TokenIds& second, int64_t limit) const {
  const int64_t room = std::max<int64_t>(limit - post_processor_.SpecialCount(true), 0);
  std::array sizes = {std::ssize(first), std::ssize(second)};
  if (sizes[0] + sizes[1] > room) {
    // The longer gets an odd token.
    const size_t shorter = sizes[0] > sizes[1] ? 1 : 0;
    sizes[shorter] = std::min(sizes[shorter], room / 2);
    sizes[1 - shorter] = room - sizes[shorter];
  }
  const TokenIds tail(second.begin(), second.begin() + sizes[1], second.get_allocator());
  return post_processor_.Apply({first.begin(), first.begin() + sizes[0], first.get_allocator()}, &tail);
}

std::string_view Tokenizer::Spelling(TokenId id) const {
  const auto added = added_.find(id);
  return added != added_.end() ? added->second.content : vocabulary_.TokenOf(id);
}

bool Tokenizer::IsSpecial(TokenId id) const {
  const auto added = added_.find(id);
  return added != added_.end() && added->second.special;
}

std::string Tokenizer::Decode(TokenId id, bool first) const {
  if (IsSpecial(id)) return "";
  const std::string_view token = Spelling(id);
  return token.empty() ? "" : decoder_.Decode(token, first);
}

std::shared_ptr<const Tokenizer> TokenizerPool::Open(const Path& path) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(by_size_and_hash_, [](const auto& entry) { return entry.second.expired(); });
  const File file(path);
  const std::optional<Path> config = ConfigOf(path);
  const std::pair key(file.size(), HashFile(file) + (config ? HashFile(File(*config)) : 0));
  std::shared_ptr<const Tokenizer> tokenizer = by_size_and_hash_[key].lock();
  if (!tokenizer) tokenizer = std::make_shared<const Tokenizer>(file, memory_);
  if (file.Changed()) file.FailChanged();
  by_size_and_hash_[key] = tokenizer;
  return tokenizer;
}

}  // namespace ballast
