// BRIDGE
#include "core/families/families.h"
namespace ballast {
Network Network::Describe(const JsonValue& config, bool pooled) {
  Network n = DescribeNetwork(config, pooled);
  if (!n.quantizes_head) n.family = Family::kGpt2;
  n.widest = -1;
  for (const Layer& l : n.layers) {
    n.blocks.push_back({.down = l.Linears().back(), .all = l.Linears()});
    const StateSpec s = l.state();
    if (auto* kv = std::get_if<KvSpec>(&s)) {
      n.kv_heads = kv->heads;
      n.head_size = kv->head_size;
      n.widest = kv->window == 0 || n.widest == 0 ? 0 : std::max(n.widest, kv->window);
    }
    if (auto* r = std::get_if<RecurrentSpec>(&s)) {
      n.scan.floats = r->floats;
      n.widest = 0;
    }
  }
  return n;
}
}  // namespace ballast
