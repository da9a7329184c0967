#include "core/text/gguf_vocabulary.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"

namespace ballast {
namespace {

// A special token, by its key after "tokenizer.ggml.". Where the original's files left it to the defaults of
// their class, the converter writes no key, and the token is known by its usual spelling.
struct SpecialTokenKey {
  std::string_view name;
  std::string_view key;
  std::string_view in_pieces;  // For SentencePiece's vocabularies.
  std::string_view in_word_pieces;
};

constexpr auto kSpecialTokenKeys = std::to_array<SpecialTokenKey>({
    {"bos_token", "bos_token_id", "<s>", ""},
    {"eos_token", "eos_token_id", "</s>", ""},
    {"unk_token", "unknown_token_id", "<unk>", "[UNK]"},
    {"sep_token", "seperator_token_id", "", "[SEP]"},
    {"pad_token", "padding_token_id", "", ""},
    {"cls_token", "cls_token_id", "", "[CLS]"},
    {"mask_token", "mask_token_id", "", ""},
});

// Ollama's converter writes the list.
constexpr auto kEndKeys =
    std::to_array<std::string_view>({"eos_token_id", "eos_token_ids", "eot_token_id", "eom_token_id",
                                     "fim_pad_token_id", "fim_rep_token_id", "fim_sep_token_id"});

// The converter keeps only one of the ends that generation_config.json lists, so the rest are known by name.
constexpr auto kEndSpellings = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|return|>", "<|call|>",
     "<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<EOT>", "<｜end▁of▁sentence｜>", "<|fim_pad|>",
     "<fim_pad>", "<|repo_name|>", "<reponame>", "<|file_sep|>"});

std::string GgmlKey(std::string_view key) { return Format("tokenizer.ggml.{}", key); }

// Writers put any large number for "none".
std::optional<TokenId> TokenIdIn(const JsonValue& value) {
  if (!value.present()) return std::nullopt;
  const int64_t id = value.Int(std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max());
  return id < 0 || id > kLargestTokenId ? std::nullopt : std::optional(static_cast<TokenId>(id));
}

// Converters write [PAD32011], or <dummy00011>, and older ones give it any type.
bool IsPadding(std::string_view text) {
  const auto numbered = [&](std::string_view start, char end) {
    return text.starts_with(start) && text.size() > start.size() + 1 && text.back() == end &&
           text.find_first_not_of("0123456789", start.size()) == text.size() - 1;
  };
  return text.empty() || numbered("[PAD", ']') || numbered("<dummy", '>');
}

std::optional<GgufList> FindTokenList(const GgufFile& file, std::string_view key, bool of_strings) {
  const GgufList* list = file.FindList(GgmlKey(key));
  if (list == nullptr || list->count == 0) return std::nullopt;
  if (of_strings ? list->type != GgufType::kString : SizeOf(list->type) == 0) {
    FailFile("{}: {} is not a list of {}", file.path().native(), GgmlKey(key),
             of_strings ? "strings" : "numbers");
  }
  if (list->bytes > kGiB) FailFile("{}: {} is larger than 1 GiB", file.path().native(), GgmlKey(key));
  return *list;
}

}  // namespace

std::optional<GgufVocabulary> GgufVocabulary::Find(const GgufFile& file) {
  const JsonValue model = file.metadata[GgmlKey("model")];
  if (model.StringOr("") == "none" || model.StringOr("") == "no_vocab") return std::nullopt;
  const std::optional<GgufList> tokens = FindTokenList(file, "tokens", true);
  if (!tokens && !model.present()) return std::nullopt;
  if (!tokens) model.Refuse("but the file has no tokenizer.ggml.tokens");
  if (tokens->count > kLargestTokenId)
    FailFile("{} has more than {} tokens", file.path().native(), kLargestTokenId);
  const auto for_each_token = [&](std::string_view key) {
    std::optional<GgufList> list = FindTokenList(file, key, false);
    if (list && list->count < tokens->count) {
      FailFile("{}: {} has {} entries, but there are {} tokens", file.path().native(), GgmlKey(key),
               list->count, tokens->count);
    }
    return list;
  };
  return GgufVocabulary{.tokens = *tokens,
                        .types = for_each_token("token_type"),
                        .scores = for_each_token("scores"),
                        .merges = FindTokenList(file, "merges", true)};
}

void GgufVocabulary::ForEach(const Visitor& visit) const {
  GgufCursor texts = tokens.Items();
  std::optional<GgufCursor> numbers;
  if (types) numbers.emplace(*types->file, types->offset);
  for (TokenId id = 0; id < tokens.count; ++id) {
    const std::string_view text = texts.String();
    const double number = types && numbers ? numbers->Number(types->type) : 0;
    Type type = Type::kOrdinary;
    for (const Type known : {Type::kUnknown, Type::kControl, Type::kUserDefined}) {
      if (number == static_cast<int>(known)) type = known;
    }
    if (!IsPadding(text)) visit(id, text, type);
  }
}

const GgufSpecialTokens::Token* GgufSpecialTokens::Find(std::string_view name) const {
  const auto found = named.find(name);
  return found == named.end() ? nullptr : &found->second;
}

GgufSpecialTokens GgufSpecialTokens::Read(const GgufFile& file, MemoryManager& memory) {
  GgufSpecialTokens special;
  const auto add_end = [&](std::optional<TokenId> id) {
    if (id && std::ranges::count(special.ends, *id) == 0) special.ends.push_back(*id);
  };
  for (const std::string_view key : kEndKeys) {
    for (const JsonValue& id : file.metadata[GgmlKey(key)].AsList()) add_end(TokenIdIn(id));
  }
  const std::optional<GgufVocabulary> vocabulary = GgufVocabulary::Find(file);
  if (!vocabulary) return special;

  const std::string model = file.metadata[GgmlKey("model")].StringOr("");
  std::array<std::optional<TokenId>, kSpecialTokenKeys.size()> ids;
  std::array<std::string_view, kSpecialTokenKeys.size()> spellings;
  for (size_t i = 0; const SpecialTokenKey& token : kSpecialTokenKeys) {
    ids[i] = TokenIdIn(file.metadata[GgmlKey(token.key)]);
    if (model != "gpt2") spellings[i] = model == "bert" ? token.in_word_pieces : token.in_pieces;
    ++i;
  }

  const Reservation buffers =
      memory.Reserve(Purpose::kMetadata, Lifetime::kModel, GgufVocabulary::kReadingBytes);
  std::map<std::string, TokenId> spelled_ends;
  // The other tokens are not checked here: a header that is fetched for an estimate has gaps in them.
  vocabulary->ForEach([&](TokenId id, std::string_view text, GgufVocabulary::Type type) {
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] ? ids[i] != id : spellings[i] != text) continue;
      constexpr size_t kLongest = 1024;
      if (text.size() > kLongest || ValidUtf8Prefix(text) != text.size()) {
        FailFile("{}: its {} is not UTF-8 of up to {} bytes", file.path().native(), kSpecialTokenKeys[i].name,
                 kLongest);
      }
      special.named[std::string(kSpecialTokenKeys[i].name)] = {id, std::string(text)};
    }
    if (!text.starts_with('<')) return;
    // Other vocabularies have </s> as a tag of HTML.
    const bool ends = text == "</s>" ? type == GgufVocabulary::Type::kControl
                                     : text == "<|end|>" || std::ranges::count(kEndSpellings, text) > 0;
    if (ends) spelled_ends[std::string(text)] = id;
  });
  // In gpt-oss's format, a reply goes on after each message's <|end|>.
  if (spelled_ends.contains("<|return|>")) spelled_ends.erase("<|end|>");
  if (const Token* eos = special.Find("eos_token")) add_end(eos->id);
  for (const auto& [text, id] : spelled_ends) add_end(id);
  return special;
}

}  // namespace ballast
