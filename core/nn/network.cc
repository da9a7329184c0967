#include "core/nn/network.h"

#include <fnmatch.h>

#include <algorithm>

namespace ballast {

std::vector<LinearSpec> BlockSpec::Linears() const {
  std::vector<LinearSpec> all = {query, key,  value,       query_key_value, attention_output, gate,
                                 up,    down, mixer.input, mixer.selection, mixer.step,       mixer.output};
  std::erase_if(all, [](const LinearSpec& linear) { return linear.weight == kNoWeight; });
  return all;
}

std::vector<LinearSpec> Network::LayerLinears() const {
  std::vector<LinearSpec> all;
  for (const BlockSpec& block : blocks) std::ranges::copy(block.Linears(), std::back_inserter(all));
  return all;
}

int64_t Network::WidestWindow() const {
  const auto [narrowest, widest] = std::ranges::minmax_element(blocks, {}, &BlockSpec::window);
  return narrowest->window == 0 ? 0 : widest->window;
}

bool Network::Ignores(std::string_view tensor) const {
  const std::string name(tensor);
  return std::ranges::any_of(
      ignored, [&](const std::string& glob) { return fnmatch(glob.c_str(), name.c_str(), 0) == 0; });
}

}  // namespace ballast
