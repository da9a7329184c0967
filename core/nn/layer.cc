#include "core/nn/layer.h"

#include <algorithm>

#include "core/nn/dry_ops.h"

namespace ballast {
namespace {

void AddBranch(Ops& ops, const Residual& residual, const Activation& x) {
  const Branch& branch = *residual.branch;
  const Activation inner = branch.Run(ops, residual.input_norm ? ops.Normalize(x, *residual.input_norm) : x);
  const bool projects = branch.output().weight != kNoWeight;
  if (projects && !residual.output_norm && residual.scale == 1) {
    ops.AddLinear(x, inner, branch.output());
    return;
  }
  const Activation result = projects ? ops.Linear(inner, branch.output()) : inner;
  if (residual.output_norm) ops.NormalizeInPlace(result, *residual.output_norm);
  if (residual.scale != 1) ops.Scale(result, residual.scale);
  ops.Add(x, result);
}

class LinearList final : public DryOps {
 public:
  LinearList() : DryOps(1, 0) {}

  std::vector<LinearSpec> linears;

 private:
  void Multiply(const Activation& /*x*/, const LinearSpec& linear) override { linears.push_back(linear); }
};

}  // namespace

const LinearSpec& Branch::output() const {
  static constexpr LinearSpec kNone;
  return kNone;
}

void Layer::Run(Ops& ops, const Activation& x) const {
  if (embeddings) embeddings->Run(ops, x);
  for (const Residual& residual : residuals) {
    AddBranch(ops, residual, x);
    if (residual.sum_norm) ops.NormalizeInPlace(x, *residual.sum_norm);
  }
  if (scalar != kNoWeight) ops.ScaleByWeight(x, scalar);
}

StateSpec Layer::state() const {
  for (const Residual& residual : residuals) {
    const StateSpec spec = residual.branch->state();
    if (spec != StateSpec()) return spec;
  }
  return {};
}

bool Layer::needs_f32() const {
  return std::ranges::any_of(residuals,
                             [](const Residual& residual) { return residual.branch->needs_f32(); });
}

const ExpertsSpec* Layer::experts() const {
  for (const Residual& residual : residuals) {
    if (const ExpertsSpec* spec = residual.branch->experts()) return spec;
  }
  return nullptr;
}

std::vector<LinearSpec> Layer::Linears() const {
  LinearList list;
  Run(list, list.Stream(residuals.front().branch->output().outputs));
  return std::move(list.linears);
}

}  // namespace ballast
