#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/formats/json_value.h"

namespace ballast {

// Told of each file that the result depends on, whether it exists or not. Returns whether it does.
using FileWatcher = std::function<bool(const Path&)>;

// Everything that decides a model's tokenizer, apart from the content of the files.
struct TokenizerSource {
  static constexpr std::string_view kConfigFile = "tokenizer_config.json";
  static constexpr std::string_view kSpecialTokensFile = "special_tokens_map.json";
  static constexpr std::string_view kAddedTokensFile = "added_tokens.json";
  static constexpr std::array kSettingsFiles = {kConfigFile, kSpecialTokensFile, kAddedTokensFile};

  // `config` is the folder's config.json, which is empty for an adapter. Its tokenizer.json need not exist.
  static TokenizerSource In(const Path& folder, const JsonValue& config, const FileWatcher& watch);
  // The same, but nothing if the folder has no vocabulary.
  static std::optional<TokenizerSource> Find(const Path& folder, const JsonValue& config,
                                             const FileWatcher& watch);

  bool is_word_list() const { return file.extension() == ".txt"; }
  Path SettingsFile(std::string_view name) const { return settings_folder / name; }

  Path file;                                  // A tokenizer.json, or BERT's vocab.txt.
  Path settings_folder = file.parent_path();  // An adapter may have its own settings for its base's `file`.
  std::string model_type;
  std::string config_class;            // The tokenizer_class of config.json.
  bool takes_mistral_pattern = false;  // transformers heeds fix_mistral_regex for this model.
  bool lowercase = false;              // sentence-transformers' do_lower_case.
};

}  // namespace ballast
