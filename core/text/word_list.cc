#include "core/text/word_list.h"

#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/base/utf8.h"

namespace ballast {

std::string SpecialTokenOr(const JsonValue& token, std::string_view fallback) {
  return (token.is_object() ? token["content"] : token).StringOr(fallback);
}

JsonValue ReadWordList(const File& file, const JsonValue& config, MeteredResource& scratch,
                       Vocabulary& vocabulary) {
  using Json = nlohmann::json;
  file.RefuseLfsPointer();
  scratch.Add(file.size());
  const std::string content = file.Read(0, file.size());
  if (const size_t valid = ValidUtf8Prefix(content); valid != content.size())
    FailFile("{} is not UTF-8, at byte {}", file.path().native(), valid);
  TokenId id = 0;
  for (std::string_view rest = WithoutByteOrderMark(content); !rest.empty() && id <= kLargestTokenId; ++id) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    vocabulary.Add(line, id);
  }
  vocabulary.Seal();

  Json added = Json::array();
  const auto special = [&](std::string_view key, std::string_view fallback, bool required) {
    const std::string text = SpecialTokenOr(config[key], fallback);
    const std::optional<TokenId> found = vocabulary.Find(text);
    if (!found && required) FailFile("{} has no line {}", file.path().native(), Quoted(text));
    if (found) added.push_back({{"content", text}, {"id", *found}, {"special", true}});
    return Json::array({text, found.value_or(0)});
  };
  special("pad_token", "[PAD]", false);
  special("mask_token", "[MASK]", false);
  const bool lowercase = config["do_lower_case"].BoolOr(true);
  Json pipeline = {{"model", {{"type", "WordPiece"}, {"unk_token", special("unk_token", "[UNK]", true)[0]}}},
                   {"normalizer",
                    {{"type", "BertNormalizer"},
                     {"lowercase", lowercase},
                     {"strip_accents", config["strip_accents"].BoolOr(lowercase)},
                     {"handle_chinese_chars", config["tokenize_chinese_chars"].BoolOr(true)}}},
                   {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
                   {"post_processor",
                    {{"type", "BertProcessing"},
                     {"cls", special("cls_token", "[CLS]", true)},
                     {"sep", special("sep_token", "[SEP]", true)}}},
                   {"decoder", {{"type", "WordPiece"}}}};
  pipeline["added_tokens"] = std::move(added);
  return {std::move(pipeline), file.path(), Reservation()};
}

}  // namespace ballast
