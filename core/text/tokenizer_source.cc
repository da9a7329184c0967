#include "core/text/tokenizer_source.h"

namespace ballast {

TokenizerSource TokenizerSource::In(const Path& folder, const JsonValue& config, const FileWatcher& watch) {
  for (const std::string_view name : kSettingsFiles) watch(folder / name);
  const std::string type = config["model_type"].StringOr("");
  const std::string version = config["transformers_version"].StringOr("");
  return {.file = folder / "tokenizer.json",
          .model_type = type,
          .config_class = config["tokenizer_class"].StringOr(""),
          .takes_mistral_pattern =
              config.present() && (version.empty() || (version.starts_with("4.") && type == "mistral"))};
}

std::optional<TokenizerSource> TokenizerSource::Find(const Path& folder, const JsonValue& config,
                                                     const FileWatcher& watch) {
  TokenizerSource source = In(folder, config, watch);
  if (watch(source.file)) return source;
  const std::string& type = source.model_type;
  source.file = folder / "vocab.txt";
  if ((type == "bert" || type == "distilbert" || type.empty()) && watch(source.file)) return source;
  return std::nullopt;
}

}  // namespace ballast
