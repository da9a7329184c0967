#include "core/text/tokenizer_source.h"

namespace ballast {

TokenizerSource TokenizerSource::In(ModelSource& model, const JsonValue& config) {
  for (const std::string_view name : kTokenizerSettingsFiles) model.Has(name);  // So that they are watched.
  const std::string type = config["model_type"].StringOr("");
  const std::string version = config["transformers_version"].StringOr("");
  return {.file = model.PathOf(kTokenizerFile),
          .model_type = type,
          .config_class = config["tokenizer_class"].StringOr(""),
          .takes_mistral_pattern =
              config.present() && (version.empty() || (version.starts_with("4.") && type == "mistral"))};
}

std::optional<TokenizerSource> TokenizerSource::Find(ModelSource& model, const JsonValue& config) {
  TokenizerSource source = In(model, config);
  if (model.Has(kTokenizerFile)) return source;
  const std::string& type = source.model_type;
  source.file = model.PathOf(kWordListFile);
  if ((type == "bert" || type == "distilbert" || type.empty()) && model.Has(kWordListFile)) return source;
  return std::nullopt;
}

}  // namespace ballast
