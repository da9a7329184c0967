#include "core/catalog/spellings.h"

#include <optional>

namespace ballast {

std::vector<std::string> SpellingsOf(const Network& network, const std::string& name) {
  std::vector<std::string> names = {name};
  // Adds what `change` makes of each name so far, so that changes combine.
  const auto add = [&](const auto& change) {
    for (size_t i = 0, count = names.size(); i < count; ++i) {
      if (std::optional<std::string> changed = change(names[i])) names.push_back(std::move(*changed));
    }
  };
  for (const Renaming& renaming : network.renamings) {
    add([&](std::string known) -> std::optional<std::string> {
      const size_t at = known.find(renaming.ours);
      if (at == std::string::npos) return std::nullopt;
      return known.replace(at, renaming.ours.size(), renaming.theirs);
    });
  }
  // Older checkpoints name a LayerNorm's weights gamma and beta.
  add([](const std::string& known) -> std::optional<std::string> {
    if (known.find("LayerNorm.") == std::string::npos) return std::nullopt;
    return known.substr(0, known.rfind('.')) + (known.ends_with("bias") ? ".beta" : ".gamma");
  });
  add([&](const std::string& known) -> std::optional<std::string> {
    if (network.optional_prefix.empty() || !known.starts_with(network.optional_prefix)) return std::nullopt;
    return known.substr(network.optional_prefix.size());
  });
  return names;
}

}  // namespace ballast
