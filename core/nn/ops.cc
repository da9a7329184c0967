#include "core/nn/ops.h"

#include <array>

namespace ballast {

std::vector<Activation> Ops::Linears(const Activation& x, std::span<const LinearSpec> linears) {
  std::vector<Activation> results;
  results.reserve(linears.size());
  for (const LinearSpec& linear : linears) results.push_back(Linear(x, linear));
  return results;
}

Activation Ops::GatedLinears(const Activation& x, const LinearSpec& gate, const LinearSpec& up,
                             ActivationFunction function) {
  const std::vector<Activation> both = Linears(x, std::array{gate, up});
  Activate(both[0], function, &both[1]);
  return both[0];
}

Activation Ops::PrepareAndAttend(const Activation& queries, const Activation& keys, const Activation& values,
                                 const HeadsSpec& heads, const AttentionSpec& spec) {
  if (heads.query_norm != nullptr) NormalizeInPlace(queries, *heads.query_norm);
  if (heads.key_norm != nullptr) NormalizeInPlace(keys, *heads.key_norm);
  if (heads.query_rotary != nullptr) Rotate(queries, *heads.query_rotary);
  if (heads.key_rotary != nullptr) Rotate(keys, *heads.key_rotary);
  return Attend(queries, keys, values, spec);
}

}  // namespace ballast
