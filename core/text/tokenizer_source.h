#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/formats/json_value.h"
#include "core/formats/model_source.h"
#include "core/text/tokenizer_convention.h"

namespace ballast {

// Everything that decides a model's tokenizer, apart from the content of the files.
struct TokenizerSource {
  // `config` is the model's configuration, which is empty for an adapter. `convention` is that of the family
  // that it names. The model need not have a vocabulary.
  static TokenizerSource In(ModelSource& model, const JsonValue& config,
                            const TokenizerConvention& convention);
  // The same, but nothing if it has no vocabulary.
  static std::optional<TokenizerSource> Find(ModelSource& model, const JsonValue& config,
                                             const TokenizerConvention& convention);

  bool is_word_list() const { return file.extension() == ".txt"; }
  Path SettingsFile(std::string_view name) const { return settings_folder / name; }

  Path file;                                  // A tokenizer.json, or BERT's vocab.txt.
  Path settings_folder = file.parent_path();  // An adapter may have its own settings for its base's `file`.
  TokenizerConvention convention;
  std::string config_class;            // The tokenizer_class of config.json.
  bool takes_mistral_pattern = false;  // transformers heeds fix_mistral_regex for this model.
  bool lowercase = false;              // sentence-transformers' do_lower_case.
};

}  // namespace ballast
