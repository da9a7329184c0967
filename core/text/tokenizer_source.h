#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/formats/json_value.h"
#include "core/formats/model_source.h"
#include "core/text/tokenizer_convention.h"

namespace ballast {

class GgufTokenizer;

// Everything that decides a model's tokenizer, apart from the content of the files.
struct TokenizerSource {
  // `config` is the model's configuration, which is empty for an adapter. `convention` is that of the family
  // that it names. The model need not have a vocabulary.
  static TokenizerSource In(ModelSource& model, const JsonValue& config,
                            const TokenizerConvention& convention);
  // The same, but nothing if it has no file with a vocabulary.
  static std::optional<TokenizerSource> Find(ModelSource& model, const JsonValue& config,
                                             const TokenizerConvention& convention);

  bool is_word_list() const { return !gguf && file.extension() == ".txt"; }
  Path SettingsFile(std::string_view name) const {
    return settings_folder ? *settings_folder / name : Path();
  }

  Path file;  // A tokenizer.json, BERT's vocab.txt, or a GGUF file.
  // An adapter may have its own settings for its base's `file`. A GGUF file has none, whatever lies beside
  // it.
  std::optional<Path> settings_folder = file.parent_path();
  TokenizerConvention convention;
  std::string config_class;                   // The tokenizer_class of config.json.
  bool takes_mistral_pattern = false;         // transformers heeds fix_mistral_regex for this model.
  bool lowercase = false;                     // sentence-transformers' do_lower_case.
  std::shared_ptr<const GgufTokenizer> gguf;  // What `file` says, if it is a GGUF file.
};

}  // namespace ballast
