#include "core/text/standard_steps.h"

#include <nlohmann/json.hpp>

namespace ballast {

nlohmann::json SplitStep(std::string_view regex) {
  return {{"type", "Split"}, {"pattern", {{"Regex", regex}}}};
}

nlohmann::json MetaspaceStep(std::string_view scheme, bool split) {
  return {{"type", "Metaspace"}, {"replacement", kSpaceMark}, {"prepend_scheme", scheme}, {"split", split}};
}

nlohmann::json MarkSpacesStep() {
  return {{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", kSpaceMark}};
}

nlohmann::json ByteFallbackModel() { return {{"type", "BPE"}, {"fuse_unk", true}, {"byte_fallback", true}}; }

nlohmann::json ByteFallbackDecoder(bool drops_first_space) {
  nlohmann::json decoders = {{{"type", "Replace"}, {"pattern", {{"String", kSpaceMark}}}, {"content", " "}},
                             {{"type", "ByteFallback"}},
                             {{"type", "Fuse"}}};
  if (drops_first_space) decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}});
  return {{"type", "Sequence"}, {"decoders", std::move(decoders)}};
}

}  // namespace ballast
