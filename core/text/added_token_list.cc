#include "core/text/added_token_list.h"

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>

#include "core/base/units.h"

namespace ballast {
namespace {

AddedToken WithFlags(std::string content, const JsonValue& flags, bool special) {
  return {.content = std::move(content),
          .special = special,
          .single_word = flags["single_word"].BoolOr(false),
          .strips_left = flags["lstrip"].BoolOr(false),
          .strips_right = flags["rstrip"].BoolOr(false),
          .normalized = flags["normalized"].BoolOr(!special)};
}

AddedToken ReadAddedToken(const JsonValue& entry) {
  return WithFlags(entry["content"].String(), entry, entry["special"].BoolOr(false));
}

// The ids in the files only give the order: a token has its id in the vocabulary, or else the next free one.
class NumberedTokens {
 public:
  explicit NumberedTokens(const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), next_id_(static_cast<TokenId>(vocabulary.size())) {}

  const AddedToken* Find(const std::string& content) const {
    const auto found = places_.find(content);
    return found == places_.end() ? nullptr : &tokens_[found->second];
  }

  // A token that is there already takes the new flags, but stays special.
  void Add(AddedToken token) {
    if (token.content.empty()) return;
    const auto [place, is_new] = places_.emplace(token.content, tokens_.size());
    if (is_new) {
      token.id = vocabulary_.Find(token.content).value_or(next_id_);
      next_id_ = std::max(next_id_, token.id + 1);
      tokens_.push_back(std::move(token));
      return;
    }
    AddedToken& known = tokens_[place->second];
    token.id = known.id;
    token.special = token.special || known.special;
    known = std::move(token);
  }

  std::vector<AddedToken> Take() { return std::move(tokens_); }

 private:
  const Vocabulary& vocabulary_;
  TokenId next_id_;
  std::vector<AddedToken> tokens_;
  std::unordered_map<std::string, size_t> places_;
};

// What transformers calls added_tokens_decoder.
std::map<int64_t, AddedToken> ReadTokenTable(const JsonValue& file, const TokenizerSettings& settings) {
  std::map<int64_t, AddedToken> table;
  if (const JsonValue given = settings.config["added_tokens_decoder"]; given.present()) {
    for (const auto& [key, entry] : given.Members()) {
      const std::optional<int64_t> id = ParseInteger(key);
      if (!id) entry.Refuse("but its key is not a token id");
      table[*id] = ReadAddedToken(entry);
    }
    return table;
  }
  if (settings.added_tokens.present()) {
    for (const auto& [content, id] : settings.added_tokens.Members()) {
      const bool special = std::ranges::count(settings.special_tokens, content, &NamedToken::content) > 0;
      table[id.Int(0, kLargestTokenId)] = WithFlags(content, JsonValue(), special);
    }
  }
  for (const JsonValue& entry : file["added_tokens"].AsList())
    table[entry["id"].Int(0, kLargestTokenId)] = ReadAddedToken(entry);
  return table;
}

bool HaveSameFlags(const AddedToken& a, const AddedToken& b) {
  return a.special == b.special && a.single_word == b.single_word && a.strips_left == b.strips_left &&
         a.strips_right == b.strips_right && a.normalized == b.normalized;
}

void AddFromSettings(const JsonValue& file, const TokenizerSettings& settings, NumberedTokens& tokens) {
  std::vector<std::string_view> named;
  for (const NamedToken& token : settings.special_tokens) {
    if (!token.name.empty()) named.push_back(token.content);
  }
  for (auto& [id, token] : ReadTokenTable(file, settings)) {
    const AddedToken* known = tokens.Find(token.content);
    if (known != nullptr && HaveSameFlags(*known, token)) continue;
    token.special = token.special || std::ranges::count(named, token.content) > 0;
    tokens.Add(std::move(token));
  }
  const auto add_special = [&](const std::string& content, const JsonValue& flags) {
    if (tokens.Find(content) == nullptr) tokens.Add(WithFlags(content, flags, true));
  };
  for (const NamedToken& token : settings.special_tokens) add_special(token.content, token.flags);
  if (settings.config["pad_token"].missing() && !settings.TokenNamed("pad_token"))
    add_special(file["padding"]["pad_token"].StringOr(""), JsonValue());
}

}  // namespace

std::vector<AddedToken> ListAddedTokens(const JsonValue& file, const Vocabulary& vocabulary,
                                        const TokenizerSettings& settings, bool rebuilt) {
  NumberedTokens tokens(vocabulary);
  if (!rebuilt) {
    for (const JsonValue& entry : file["added_tokens"].AsList()) tokens.Add(ReadAddedToken(entry));
  }
  if (rebuilt || settings.config.present()) AddFromSettings(file, settings, tokens);
  if (rebuilt && settings.tokenizer_class.kind == TokenizerClass::Kind::kQwen2) {
    for (const NamedToken& token : settings.special_tokens) tokens.Add(WithFlags(token.content, {}, true));
  }
  std::vector<AddedToken> list = tokens.Take();
  if (settings.config["split_special_tokens"].BoolOr(false)) {
    for (AddedToken& token : list) token.stays_text = token.special;
  }
  return list;
}

}  // namespace ballast
