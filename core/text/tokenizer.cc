#include "core/text/tokenizer.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/text/gguf_tokenizer.h"
#include "core/text/pipeline.h"
#include "core/text/tokenizer_file.h"
#include "core/text/word_list.h"

namespace ballast {
namespace {

constexpr int64_t kPipelineBytes = 128 * kKiB;  // The steps, and the patterns that are not the file's.
constexpr int64_t kRoundingBytes = 256 * kKiB;  // Charges grow in steps.

// Files from before 2021 do not name their model.
std::string_view TypeOf(const JsonValue& model, bool scored) {
  constexpr std::array<std::string_view, 3> kTypes = {"BPE", "WordPiece", "Unigram"};
  return kTypes[model["type"].present()                       ? model["type"].OneOf(kTypes)
                : scored                                      ? 2
                : model["max_input_chars_per_word"].present() ? 1
                                                              : 0];
}

// The most memory that making the tokenizer takes.
int64_t PeakBytes(const TokenizerSource& source, const TokenizerSizes& sizes) {
  const int64_t merge_list = sizes.merge_bytes + sizes.merge_halves * int64_t{sizeof(uint32_t)};
  const int64_t model = BpeBytes(sizes.merge_halves / 2) + 2 * sizes.scores * int64_t{sizeof(double)};
  int64_t bytes = Vocabulary::BytesFor(sizes.tokens, sizes.token_bytes, sizes.largest_id) + merge_list +
                  model + sizes.document_bytes + sizes.step_bytes + sizes.added_token_bytes + kPipelineBytes +
                  kRoundingBytes;
  for (const std::string_view name : kTokenizerSettingsFiles) {
    if (!IdentifyFile(source.SettingsFile(name))) continue;
    const TokenizerSizes settings = MeasureTokenizerConfig(File(source.SettingsFile(name)));
    // In added_tokens.json every node is a token, which takes twice what a node does.
    bytes += settings.document_bytes +
             (name == kAddedTokensFile ? 2 * settings.document_bytes : settings.added_token_bytes);
  }
  return bytes;
}

// A GGUF file is open already, and is the one that the weights are read from.
std::shared_ptr<const File> OpenVocabulary(const TokenizerSource& source) {
  return source.gguf ? source.gguf->file() : std::make_shared<const File>(source.file);
}

TokenizerSizes MeasureVocabulary(const TokenizerSource& source, const File& file, MemoryManager& memory) {
  if (source.gguf) return source.gguf->Measure(memory);
  return source.is_word_list() ? MeasureWordList(file) : MeasureTokenizerFile(file);
}

// Equal for sources that make the same tokenizer.
std::string ContentKey(const TokenizerSource& source, const File& file, MemoryManager& memory) {
  std::string key =
      source.gguf ? source.gguf->ContentKey(memory) : Format("{} {}", file.size(), HashFile(file));
  key += Format(" {}", source.lowercase);
  for (const std::string_view name : kTokenizerSettingsFiles) {
    if (!IdentifyFile(source.SettingsFile(name))) continue;
    key += Format(" {} {}", name, HashFile(File(source.SettingsFile(name))));
    if (name == kTokenizerConfigFile)
      key += Format(" {} {} {} {}", source.convention.usual_class, source.convention.overrides_files,
                    source.config_class, source.takes_mistral_pattern);
  }
  return key;
}

}  // namespace

Tokenizer::Tokenizer(const TokenizerSource& source, MemoryManager& memory)
    : heap_(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0)) {
  const std::shared_ptr<const File> file = OpenVocabulary(source);
  const TokenizerSizes sizes = MeasureVocabulary(source, *file, memory);
  // This makes room for the whole, or fails with its size. The parts then take that room one by one.
  memory.Commit(Lifetime::kModel, PeakBytes(source, sizes));

  MeteredResource scratch(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0));
  TokenizerTables tables{vocabulary_, MergeList(&scratch), std::pmr::vector<double>(&scratch)};
  vocabulary_.Reserve(sizes.tokens, sizes.token_bytes);
  tables.merges.text.reserve(sizes.merge_bytes);
  tables.merges.ends.reserve(sizes.merge_halves);
  tables.scores.reserve(sizes.scores);
  const JsonValue root = source.gguf             ? source.gguf->Read(sizes, memory, tables)
                         : source.is_word_list() ? ReadWordList(*file, memory, vocabulary_)
                                                 : ReadTokenizerFile(*file, memory, tables);
  const std::string_view type = TypeOf(root["model"], !tables.scores.empty());
  if (vocabulary_.empty()) root["model"].Refuse("which has no vocabulary");

  const TokenizerSettings settings(source, TokenTable::kRead, memory);
  if (source.is_word_list()) {
    for (const std::string_view name : {"unk_token", "cls_token", "sep_token"}) {
      const std::optional<std::string> token = settings.TokenNamed(name);
      if (token && !vocabulary_.Find(*token))
        FailFile("{} has no line {}", source.file.native(), Quoted(*token));
    }
  }
  heap_.Add(kPipelineBytes + sizes.step_bytes);
  Pipeline pipeline(source, root, type, vocabulary_, settings);
  model_ = type == "BPE"         ? MakeBpe(pipeline.model, tables, &heap_)
           : type == "WordPiece" ? MakeWordPiece(pipeline.model, vocabulary_)
                                 : MakeUnigram(pipeline.model, vocabulary_, tables.scores, &heap_);
  normalizer_ = Normalizer(pipeline.normalizers);
  pre_tokenizer_ = PreTokenizer(pipeline.pre_tokenizers);
  post_processor_ = PostProcessor(pipeline.post_processor);
  decoder_ = TokenDecoder(pipeline.decoder);
  gives_types_ = pipeline.gives_types;
  truncates_start_ = pipeline.truncates_start;
  cleans_spaces_ = pipeline.cleans_spaces;
  longest_token_ = vocabulary_.longest();
  covers_every_byte_ = type == "BPE";
  if (source.lowercase) normalizer_.LowercaseFirst();
  marks_subwords_ =
      type == "WordPiece" && !pipeline.model["continuing_subword_prefix"].StringOr("##").empty();
  if (const std::optional<std::string> name = settings.TokenNamed("unk_token"))
    unknown_ = vocabulary_.Find(*name);
  AddTokens(std::move(pipeline.added_tokens));
}

void Tokenizer::AddTokens(std::vector<AddedToken> tokens) {
  for (AddedToken& token : tokens) {
    heap_.Add(kAddedTokenBytes + 2 * std::ssize(token.content));
    longest_token_ = std::max(longest_token_, std::ssize(token.content));
    added_[token.id] = token;
    if (token.normalized) {
      normalizer_.Apply({token.content}, &heap_, [&](TextPiece normalized) {
        token.content = std::string(normalized.text);
        return true;
      });
      normalized_tokens_.Add(std::move(token));
    } else {
      raw_tokens_.Add(std::move(token));
    }
  }
}

void Tokenizer::Split(TextPiece text, std::pmr::memory_resource* heap, const PieceSink& on_word,
                      const AddedTokenMatcher::TokenSink& on_token) const {
  if (const size_t valid = ValidUtf8Prefix(text.text); valid != text.text.size()) {
    FailArgument("the text is not valid UTF-8 at byte {}", valid);
  }
  const PieceSink on_plain = [&](TextPiece piece) { return pre_tokenizer_.Split(piece, heap, on_word); };
  const PieceSink on_normalized = [&](TextPiece piece) {
    return normalized_tokens_.Split(piece, on_plain, on_token);
  };
  const PieceSink on_raw = [&](TextPiece piece) { return normalizer_.Apply(piece, heap, on_normalized); };
  raw_tokens_.Split(text, on_raw, on_token);
}

TokenIds Tokenizer::EncodeWords(std::string_view text, int64_t limit, std::pmr::memory_resource* heap) const {
  TokenIds ids(heap);
  const auto on_word = [&](TextPiece word) {
    model_->Encode(word.text, ids, nullptr);
    return std::ssize(ids) <= limit;
  };
  const auto on_token = [&](TokenId id, TextPiece /*spelled*/) {
    ids.push_back(id);
    return std::ssize(ids) <= limit;
  };
  Split({.text = text, .leads = true}, heap, on_word, on_token);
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

EncodedText Tokenizer::EncodeStart(std::string_view text, int64_t limit,
                                   std::pmr::memory_resource* heap) const {
  const int64_t room = std::max<int64_t>(limit - post_processor_.SpecialCount(false), 0);
  TokenIds ids = EncodeWords(text, room, heap);
  ids.resize(std::min(std::ssize(ids), room));
  return post_processor_.Apply(ids, nullptr);
}

TokenIds Tokenizer::Cut(const TokenIds& ids, int64_t size) const {
  const auto first = truncates_start_ ? ids.end() - size : ids.begin();
  return {first, first + size, ids.get_allocator()};
}

EncodedText Tokenizer::EncodeTruncated(std::string_view text, int64_t limit,
                                       std::pmr::memory_resource* heap) const {
  if (!truncates_start_) return EncodeStart(text, limit, heap);
  const TokenIds ids = EncodeWords(text, std::numeric_limits<int64_t>::max(), heap);
  const int64_t room = std::clamp<int64_t>(limit - post_processor_.SpecialCount(false), 0, std::ssize(ids));
  return post_processor_.Apply(Cut(ids, room), nullptr);
}

EncodedText Tokenizer::JoinTruncated(const TokenIds& first, const TokenIds& second, int64_t limit) const {
  const int64_t room = std::max<int64_t>(limit - post_processor_.SpecialCount(true), 0);
  std::array sizes = {std::ssize(first), std::ssize(second)};
  if (sizes[0] + sizes[1] > room) {
    // The longer gets an odd token.
    const size_t shorter = sizes[0] > sizes[1] ? 1 : 0;
    sizes[shorter] = std::min(sizes[shorter], room / 2);
    sizes[1 - shorter] = room - sizes[shorter];
  }
  const TokenIds tail = Cut(second, sizes[1]);
  return Frame(Cut(first, sizes[0]), &tail);
}

EncodedText Tokenizer::Frame(const TokenIds& first, const TokenIds* second) const {
  EncodedText encoding = post_processor_.Apply(first, second);
  if (!gives_types_) std::ranges::fill(encoding.types, 0);
  return encoding;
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

std::shared_ptr<const Tokenizer> TokenizerPool::Open(const TokenizerSource& source) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(by_content_, [](const auto& entry) { return entry.second.expired(); });
  const std::shared_ptr<const File> file = OpenVocabulary(source);
  const std::string key = ContentKey(source, *file, memory_);
  std::shared_ptr<const Tokenizer> tokenizer = by_content_[key].lock();
  if (!tokenizer) tokenizer = std::make_shared<const Tokenizer>(source, memory_);
  if (file->Changed()) file->FailChanged();
  by_content_[key] = tokenizer;
  return tokenizer;
}

}  // namespace ballast
