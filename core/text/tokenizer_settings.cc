#include "core/text/tokenizer_settings.h"

#include <algorithm>

namespace ballast {
namespace {

JsonValue ReadIfThere(const Path& path, TokenTable table, MemoryManager& memory) {
  if (!IdentifyFile(path)) return {};
  JsonValue settings = ReadTokenizerConfig(path, memory, table);
  if (!settings.is_object()) settings.Refuse("but an object is expected");
  return settings;
}

NamedToken ReadNamedToken(std::string_view name, const JsonValue& token) {
  if (token.is_object()) return {std::string(name), token["content"].String(), token};
  return {std::string(name), token.StringOr(""), JsonValue()};
}

// Adds the tokens that `file` names beyond the usual ones, such as image_token.
void AddOwnNames(const JsonValue& file, std::vector<NamedToken>& tokens) {
  const auto set = [&](const std::string& name, const JsonValue& token) {
    std::erase_if(tokens, [&](const NamedToken& other) { return other.name == name; });
    tokens.push_back(ReadNamedToken(name, token));
  };
  if (!file.present()) return;
  for (const auto& [name, token] : file.Members()) {
    const bool usual = std::ranges::count(kSpecialTokenNames, name) > 0;
    if (!usual && name.ends_with("_token") && (token.is_string() || token.is_object())) set(name, token);
  }
  if (const JsonValue extra = file["extra_special_tokens"]; extra.is_object()) {
    for (const auto& [name, token] : extra.Members()) set(name, token);
  }
}

void AddExtraTokens(const JsonValue& config, const JsonValue& map, std::vector<NamedToken>& tokens) {
  const auto add = [&](const JsonValue& list) {
    if (!list.is_array()) return false;
    for (const JsonValue& token : list.Items()) tokens.push_back(ReadNamedToken("", token));
    return true;
  };
  // The older name counts only where the newer one is absent.
  const JsonValue extra = config["extra_special_tokens"];
  const bool in_config = add(extra.missing() ? config["additional_special_tokens"] : extra);
  const bool in_map = add(map["extra_special_tokens"]);
  if (!in_config && !in_map) add(map["additional_special_tokens"]);
}

}  // namespace

TokenizerSettings::TokenizerSettings(const TokenizerSource& source, TokenTable table, MemoryManager& memory)
    : config(ReadIfThere(source.SettingsFile(kTokenizerConfigFile), table, memory)),
      tokenizer_class(TokenizerClass::Choose(source, config)) {
  // The table of added tokens takes the place of the two older files.
  JsonValue map;
  if (!config["added_tokens_decoder"].present()) {
    map = ReadIfThere(source.SettingsFile(kSpecialTokensFile), table, memory);
    if (table == TokenTable::kRead)
      added_tokens = ReadIfThere(source.SettingsFile(kAddedTokensFile), table, memory);
  }
  for (size_t i = 0; i < kSpecialTokenNames.size(); ++i) {
    const std::string_view name = kSpecialTokenNames[i];
    const JsonValue given = map[name].missing() ? config[name] : map[name];
    special_tokens.push_back(ReadNamedToken(name, given));
    if (given.missing()) special_tokens.back().content = tokenizer_class.default_tokens[i];
  }
  AddOwnNames(config, special_tokens);
  AddOwnNames(map, special_tokens);
  if (table == TokenTable::kRead) AddExtraTokens(config, map, special_tokens);
  std::erase_if(special_tokens, [](const NamedToken& token) { return token.content.empty(); });
}

std::optional<std::string> TokenizerSettings::TokenNamed(std::string_view name) const {
  const auto found = std::ranges::find(special_tokens, name, &NamedToken::name);
  return found == special_tokens.end() ? std::nullopt : std::optional(found->content);
}

}  // namespace ballast
