#include "core/text/tokenizer_source.h"

namespace ballast {

TokenizerSource TokenizerSource::In(ModelSource& model, const JsonValue& config,
                                    const TokenizerConvention& convention) {
  for (const std::string_view name : kTokenizerSettingsFiles) model.Has(name);  // So that they are watched.
  if (model.gguf() != nullptr)
    return {.file = model.PathOf(kTokenizerFile), .settings_folder = std::nullopt, .convention = convention};
  const std::string type = config["model_type"].StringOr("");
  const std::string version = config["transformers_version"].StringOr("");
  return {.file = model.PathOf(kTokenizerFile),
          .convention = convention,
          .config_class = config["tokenizer_class"].StringOr(""),
          .takes_mistral_pattern =
              config.present() &&
              (version.empty() || (version.starts_with("4.") && (type == "mistral" || type == "mistral3")))};
}

std::optional<TokenizerSource> TokenizerSource::Find(ModelSource& model, const JsonValue& config,
                                                     const TokenizerConvention& convention) {
  TokenizerSource source = In(model, config, convention);
  if (model.Has(kTokenizerFile)) return source;
  const bool takes_word_list = convention.usual_class == "BertTokenizer" || !config["model_type"].present();
  source.file = model.PathOf(kWordListFile);
  if (takes_word_list && model.Has(kWordListFile)) return source;
  return std::nullopt;
}

}  // namespace ballast
