#include "core/text/tokenizer_file.h"

#include <nlohmann/json.hpp>
#include <xxhash.h>

#include <algorithm>
#include <istream>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/formats/json_stream.h"
#include "core/text/pattern.h"

namespace ballast {
namespace {

using Json = nlohmann::json;

constexpr int64_t kChunkBytes = ChunkReader::kChunkBytes;
constexpr int64_t kNodeBytes = 192;
constexpr size_t kDeepest = 32;

// A small file may have Python's Infinity, which only JsonValue's reader takes.
constexpr int64_t kSmallConfigBytes = 32 * kKiB;

class Splitter final : public nlohmann::json_sax<Json> {
 public:
  struct Outputs {
    Reservation* document_charge = nullptr;  // Without it, the file is only measured.
    TokenizerTables* tables = nullptr;
    TokenTable table = TokenTable::kRead;
  };

  Splitter(const File& file, Outputs outputs)
      : file_(file), reader_(file, 0, file.size()), outputs_(outputs) {
    file.RefuseLfsPointer();
    if (file.size() > kGiB) FailFile("{} is larger than 1 GiB", file.path().native());
  }

  void Run() {
    std::istream stream(&reader_);
    Json::sax_parse(stream, this);
  }

  const TokenizerSizes& sizes() const { return sizes_; }
  Json& root() { return root_; }

  bool null() override { return Value(nullptr); }
  bool boolean(bool value) override { return Value(value); }
  bool number_integer(int64_t value) override { return Value(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Value(value); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool number_unsigned(uint64_t value) override {
    if (section_ != Section::kVocab || value > kLargestTokenId) return Value(value);
    AddToken(key_, static_cast<TokenId>(value));
    return true;
  }

  bool string(std::string& value) override {
    reader_.MarkValueEnd();
    if (section_ == Section::kDocument) CountKept(value);
    if (section_ != Section::kMerges) return Value(value, std::ssize(value));
    const size_t space = value.find(' ');
    if (nesting_ > 1) {
      AddHalf(value);
    } else if (space != std::string::npos) {
      AddHalf(std::string_view(value).substr(0, space));
      AddHalf(std::string_view(value).substr(space + 1));
    } else if (!value.starts_with("#version")) {
      FailSection();
    }
    return true;
  }

  bool key(std::string& value) override {
    reader_.MarkValueEnd();
    key_ = value;
    return true;
  }

  bool start_object(size_t /*size*/) override { return Open(Json::object()); }
  bool start_array(size_t /*size*/) override { return Open(Json::array()); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    FailFile("{} is not valid JSON in UTF-8, at byte {} of {}", file_.path().native(), position,
             file_.size());
  }

 private:
  // kPieces is Unigram's vocabulary: a list of pieces, each with its score.
  enum class Section : uint8_t { kDocument, kVocab, kMerges, kPieces, kSkipped };

  [[noreturn]] void FailSection() const {
    if (section_ == Section::kPieces)
      FailFile("{}: entry {} of the vocabulary is not a piece and its score", file_.path().native(),
               sizes_.scores);
    FailFile("{}: {}", file_.path().native(),
             section_ == Section::kVocab
                 ? Format("the id of token {} is not a whole number up to {}", Quoted(key_), kLargestTokenId)
                 : Format("merge {} is not a pair of tokens", sizes_.merge_halves / 2));
  }

  void AddToken(std::string_view token, TokenId id) {
    ++sizes_.tokens;
    sizes_.token_bytes += std::ssize(token);
    sizes_.largest_id = std::max(sizes_.largest_id, id);
    if (outputs_.tables != nullptr) outputs_.tables->vocabulary.Add(token, id);
  }

  void AddHalf(std::string_view half) {
    ++sizes_.merge_halves;
    sizes_.merge_bytes += std::ssize(half);
    if (outputs_.tables != nullptr) outputs_.tables->merges.AddHalf(half);
  }

  void AddPieceOrScore(const Json& value) {
    if (has_piece_ ? !value.is_number() : !value.is_string() || sizes_.scores > kLargestTokenId)
      FailSection();
    if (has_piece_) {
      ++sizes_.scores;
      if (outputs_.tables != nullptr) outputs_.tables->scores.push_back(value.get<double>());
    } else {
      AddToken(value.get_ref<const std::string&>(), static_cast<TokenId>(sizes_.scores));
    }
    has_piece_ = !has_piece_;
  }

  // Counts what the tokenizer makes of a string in the document, and keeps.
  void CountKept(std::string_view text) {
    if (key_ == "content") sizes_.added_token_bytes += kAddedTokenBytes + 2 * std::ssize(text);
    if (key_ == "precompiled_charsmap") sizes_.step_bytes += std::ssize(text);
    if (key_ == "Regex") sizes_.step_bytes += Pattern::BytesFor(text);
  }

  // Null if the file is only measured.
  Json* Place(Json value, int64_t text_bytes) {
    sizes_.document_bytes += kNodeBytes + std::ssize(key_) + text_bytes;
    Reservation* const charge = outputs_.document_charge;
    if (charge == nullptr) return nullptr;
    if (sizes_.document_bytes > charge->bytes())
      charge->Grow(RoundUp(sizes_.document_bytes - charge->bytes(), kChunkBytes));
    if (open_.empty()) return &(root_ = std::move(value));
    Json& parent = *open_.back();
    return parent.is_array() ? &parent.emplace_back(std::move(value)) : &(parent[key_] = std::move(value));
  }

  bool Value(Json value, int64_t text_bytes = 0) {
    if (section_ == Section::kSkipped) return true;
    if (section_ == Section::kPieces) {
      AddPieceOrScore(value);
      return true;
    }
    if (section_ != Section::kDocument) FailSection();
    Place(std::move(value), text_bytes);
    return true;
  }

  bool Open(Json empty) {
    if (open_.size() + nesting_ > kDeepest) FailFile("{} is nested too deeply", file_.path().native());
    if (section_ == Section::kDocument && in_model_ && open_.size() == 2) {
      if (key_ == "vocab") section_ = empty.is_object() ? Section::kVocab : Section::kPieces;
      if (key_ == "merges" && empty.is_array()) section_ = Section::kMerges;
    }
    if (section_ == Section::kDocument && outputs_.table == TokenTable::kSkip && open_.size() == 1 &&
        (key_ == "added_tokens_decoder" || key_ == "additional_special_tokens")) {
      Place(empty, 0);
      section_ = Section::kSkipped;
    }
    if (section_ != Section::kDocument) {
      ++nesting_;
      return true;
    }
    if (open_.size() == 1) in_model_ = key_ == "model";
    open_.push_back(Place(std::move(empty), 0));
    return true;
  }

  bool Close() {
    if (section_ == Section::kDocument) {
      open_.pop_back();
      return true;
    }
    if (section_ == Section::kMerges && sizes_.merge_halves % 2 != 0) FailSection();
    if (has_piece_) FailSection();
    if (--nesting_ == 0) section_ = Section::kDocument;
    return true;
  }

  const File& file_;
  ChunkReader reader_;
  const Outputs outputs_;
  TokenizerSizes sizes_;
  bool has_piece_ = false;  // Whose score comes next.

  Json root_;
  std::vector<Json*> open_;
  std::string key_;
  bool in_model_ = false;
  Section section_ = Section::kDocument;
  size_t nesting_ = 0;  // Inside a section other than the document.
};

}  // namespace

TokenizerSizes MeasureTokenizerFile(const File& file) {
  Splitter splitter(file, {});
  splitter.Run();
  return splitter.sizes();
}

TokenizerSizes MeasureTokenizerConfig(const File& file) {
  if (file.size() >= kSmallConfigBytes) return MeasureTokenizerFile(file);
  constexpr int64_t kShortestEntry = 128;  // Of a table of added tokens.
  return {.document_bytes = JsonValue::kExpansion * file.size(),
          .added_token_bytes = file.size() / kShortestEntry * kAddedTokenBytes};
}

JsonValue ReadTokenizerFile(const File& file, MemoryManager& memory, TokenizerTables& tables) {
  Reservation charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0);
  Splitter splitter(file, {.document_charge = &charge, .tables = &tables});
  splitter.Run();
  tables.vocabulary.Seal();
  return {std::move(splitter.root()), file.path(), std::move(charge)};
}

JsonValue ReadTokenizerConfig(const Path& path, MemoryManager& memory, TokenTable table) {
  const File file(path);
  if (file.size() < kSmallConfigBytes) return JsonValue::Read(path, memory);
  Reservation charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0);
  Splitter splitter(file, {.document_charge = &charge, .table = table});
  splitter.Run();
  return {std::move(splitter.root()), path, std::move(charge)};
}

uint64_t HashFile(const File& file) {
  uint64_t hash = 0;
  for (int64_t offset = 0; offset < file.size(); offset += kChunkBytes) {
    const std::string chunk = file.Read(offset, std::min(kChunkBytes, file.size() - offset));
    hash = XXH3_64bits_withSeed(chunk.data(), chunk.size(), hash);
  }
  return hash;
}

}  // namespace ballast
