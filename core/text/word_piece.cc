#include <algorithm>
#include <string>

#include "core/base/utf8.h"
#include "core/text/text_piece.h"
#include "core/text/word_model.h"

namespace ballast {
namespace {

class WordPiece final : public WordModel {
 public:
  WordPiece(const JsonValue& model, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        prefix_(model["continuing_subword_prefix"].StringOr("##")),
        longest_word_(model["max_input_chars_per_word"].IntOr(100, 0, 10'000)) {
    const std::optional<TokenId> unknown = vocabulary.Find(model["unk_token"].String());
    if (!unknown) model["unk_token"].Refuse("which is not in the vocabulary");
    unknown_ = *unknown;
  }

  void Encode(std::string_view word, TokenIds& ids, TokenEnds* ends) const override {
    const size_t before = ids.size();
    if (CountChars(word) > longest_word_ || !AddPieces(word, ids, ends)) {
      ids.resize(before);
      ids.push_back(unknown_);
      if (ends != nullptr) ends->assign(1, word.size());
    }
  }

 private:
  // Takes the longest known start, again and again. False if some part has none.
  bool AddPieces(std::string_view word, TokenIds& ids, TokenEnds* ends) const {
    const size_t size = word.size();
    for (std::string_view prefix; !word.empty(); prefix = prefix_) {
      std::string piece = std::string(prefix).append(word);
      std::optional<TokenId> id = vocabulary_.Find(piece);
      while (!id) {
        piece.resize(piece.size() - LastChar(piece).size);
        if (piece.size() == prefix.size()) return false;
        id = vocabulary_.Find(piece);
      }
      ids.push_back(*id);
      word.remove_prefix(piece.size() - prefix.size());
      if (ends != nullptr) ends->push_back(size - word.size());
    }
    return true;
  }

  const Vocabulary& vocabulary_;
  std::string prefix_;
  int64_t longest_word_;
  TokenId unknown_ = 0;
};

}  // namespace

std::unique_ptr<WordModel> MakeWordPiece(const JsonValue& model, const Vocabulary& vocabulary) {
  return std::make_unique<WordPiece>(model, vocabulary);
}

}  // namespace ballast
