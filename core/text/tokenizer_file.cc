#include "core/text/tokenizer_file.h"

#include <nlohmann/json.hpp>
#include <xxhash.h>

#include <algorithm>
#include <istream>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/formats/json_stream.h"

namespace ballast {
namespace {

using Json = nlohmann::json;

constexpr int64_t kChunkBytes = ChunkReader::kChunkBytes;
constexpr int64_t kNodeBytes = 192;
constexpr size_t kDeepest = 32;

class Splitter final : public nlohmann::json_sax<Json> {
 public:
  Splitter(const File& file, ChunkReader& reader, MeteredResource& scratch, Vocabulary& vocabulary,
           MergeList& merges, std::pmr::vector<double>& scores)
      : file_(file),
        reader_(reader),
        scratch_(scratch),
        vocabulary_(vocabulary),
        merges_(merges),
        scores_(scores) {}

  Json& root() { return root_; }

  bool null() override { return Value(nullptr); }
  bool boolean(bool value) override { return Value(value); }
  bool number_integer(int64_t value) override { return Value(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Value(value); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool number_unsigned(uint64_t value) override {
    if (section_ != Section::kVocab || value > kLargestTokenId) return Value(value);
    vocabulary_.Add(key_, static_cast<TokenId>(value));
    return true;
  }

  bool string(std::string& value) override {
    reader_.MarkValueEnd();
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
  enum class Section : uint8_t { kDocument, kVocab, kMerges, kPieces };

  [[noreturn]] void FailSection() const {
    if (section_ == Section::kPieces)
      FailFile("{}: entry {} of the vocabulary is not a piece and its score", file_.path().native(),
               scores_.size());
    FailFile("{}: {}", file_.path().native(),
             section_ == Section::kVocab
                 ? Format("the id of token {} is not a whole number up to {}", Quoted(key_), kLargestTokenId)
                 : Format("merge {} is not a pair of tokens", merges_.size()));
  }

  void AddHalf(std::string_view half) {
    merges_.text += half;
    merges_.ends.push_back(static_cast<uint32_t>(merges_.text.size()));
  }

  Json* Place(Json value, int64_t text_bytes) {
    scratch_.Add(kNodeBytes + std::ssize(key_) + text_bytes);
    if (open_.empty()) return &(root_ = std::move(value));
    Json& parent = *open_.back();
    return parent.is_array() ? &parent.emplace_back(std::move(value)) : &(parent[key_] = std::move(value));
  }

  bool Value(Json value, int64_t text_bytes = 0) {
    if (section_ == Section::kPieces) {
      if (value.is_string() == has_piece_ || (has_piece_ && !value.is_number()) ||
          scores_.size() > kLargestTokenId)
        FailSection();
      has_piece_ ? scores_.push_back(value.get<double>())
                 : vocabulary_.Add(value.get_ref<const std::string&>(), static_cast<TokenId>(scores_.size()));
      has_piece_ = !has_piece_;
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
    if (section_ == Section::kMerges && merges_.ends.size() % 2 != 0) FailSection();
    if (has_piece_) FailSection();
    if (--nesting_ == 0) section_ = Section::kDocument;
    return true;
  }

  const File& file_;
  ChunkReader& reader_;
  MeteredResource& scratch_;
  Vocabulary& vocabulary_;
  MergeList& merges_;
  std::pmr::vector<double>& scores_;
  bool has_piece_ = false;  // Whose score comes next.

  Json root_;
  std::vector<Json*> open_;
  std::string key_;
  bool in_model_ = false;
  Section section_ = Section::kDocument;
  size_t nesting_ = 0;  // Inside a section other than the document.
};

}  // namespace

JsonValue ReadTokenizerFile(const File& file, MeteredResource& scratch, Vocabulary& vocabulary,
                            MergeList& merges, std::pmr::vector<double>& scores) {
  file.RefuseLfsPointer();
  if (file.size() > kGiB) FailFile("{} is larger than 1 GiB", file.path().native());
  ChunkReader reader(file, 0, file.size());
  std::istream stream(&reader);
  Splitter splitter(file, reader, scratch, vocabulary, merges, scores);
  Json::sax_parse(stream, &splitter);
  vocabulary.Seal();
  return {std::move(splitter.root()), file.path(), Reservation()};
}

JsonValue ReadTokenizerConfig(const Path& path, MemoryManager& memory) {
  constexpr std::array<std::string_view, 2> kSkipped = {"added_tokens_decoder", "additional_special_tokens"};
  const File file(path);
  // A small one may have Python's Infinity, which only the other reader takes.
  return file.size() < 32 * kKiB ? JsonValue::Read(path, memory)
                                 : ReadJsonWithout(kSkipped, file, 0, file.size(), path, memory);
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
