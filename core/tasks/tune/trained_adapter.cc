#include "core/tasks/tune/trained_adapter.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "core/base/error.h"
#include "core/catalog/adapter.h"
#include "core/kernels/parallel.h"

namespace ballast {

AdapterLayout::AdapterLayout(const Network& network, const TuneSettings& settings)
    : rank(settings.rank), scale(static_cast<float>(settings.Alpha() / static_cast<double>(rank))) {
  std::set<std::string> chosen;
  std::set<std::string_view> offered;
  std::set<std::string_view> unmatched(settings.targets.begin(), settings.targets.end());
  for (const LinearSpec& linear : network.LayerLinears()) {
    const std::string_view name = ModuleName(network, linear);
    const size_t last = name.rfind('.');
    offered.insert(name.substr(last + 1));
    bool wanted = settings.targets.empty();
    for (const std::string& target : settings.targets) {
      if (!name.ends_with("." + target)) continue;
      wanted = true;
      unmatched.erase(target);
      chosen.insert(target);
    }
    if (!wanted) continue;
    if (settings.targets.empty()) chosen.emplace(name.substr(last + 1));
    modules.push_back({std::string(name), linear, parameters, parameters + rank * linear.inputs});
    parameters += rank * (linear.inputs + linear.outputs);
  }
  for (const std::string_view target : unmatched)
    FailArgument("target {} is no linear module of a layer; {}", Quoted(target),
                 Suggestion(target, std::vector(offered.begin(), offered.end())));
  kinds.assign(chosen.begin(), chosen.end());
}

const AdapterLayout::Module* AdapterLayout::Find(WeightId id) const {
  const auto found =
      std::ranges::find(modules, id, [](const Module& module) { return module.linear.weight; });
  return found == modules.end() ? nullptr : &*found;
}

TrainedAdapter::TrainedAdapter(const AdapterLayout& layout, uint64_t seed, MemoryManager& memory)
    : layout_(layout),
      charges_{memory.Charge(Purpose::kWeights, 4 * layout.parameters),
               memory.Charge(Purpose::kOptimizer, 8 * layout.parameters),
               memory.Charge(Purpose::kGradients, 4 * layout.parameters)},
      buffer_(16 * layout.parameters) {
  std::fill_n(buffer_.data(), buffer_.size(), std::byte{0});  // What is charged is to be resident.
  std::mt19937_64 random(seed);
  for (const AdapterLayout::Module& module : layout.modules) {
    const double bound = 1 / std::sqrt(static_cast<double>(module.linear.inputs));
    for (float& value : parameters().subspan(module.down, module.up - module.down))
      value = static_cast<float>((static_cast<double>(random() >> 11) * 0x1p-52 - 1) * bound);
  }
}

std::span<float> TrainedAdapter::Part(int64_t index) const {
  return {reinterpret_cast<float*>(buffer_.data()) + index * layout_.parameters,
          static_cast<size_t>(layout_.parameters)};
}

void TrainedAdapter::ClearGradients() const { std::ranges::fill(gradients(), 0); }

double TrainedAdapter::GradientNorm() const {
  double sum = 0;
  for (const double value : gradients()) sum += value * value;
  return std::sqrt(sum);
}

void TrainedAdapter::Update(int64_t step, double learning_rate, double weight_decay, double factor) const {
  constexpr double kBeta1 = 0.9;
  constexpr double kBeta2 = 0.999;
  constexpr double kEpsilon = 1e-8;
  constexpr int64_t kTaskParameters = 1 << 16;
  const double rate = learning_rate / (1 - std::pow(kBeta1, step));
  const double correction = 1 / (1 - std::pow(kBeta2, step));
  const std::array parts = {Part(0), Part(1), Part(2), Part(3)};
  ParallelFor(CeilDiv(layout_.parameters, kTaskParameters), [&](int64_t task) {
    const auto& [values, first, second, slopes] = parts;
    for (int64_t i = task * kTaskParameters; i < std::min((task + 1) * kTaskParameters, layout_.parameters);
         ++i) {
      const double gradient = slopes[i] * factor;
      first[i] = static_cast<float>(kBeta1 * first[i] + (1 - kBeta1) * gradient);
      second[i] = static_cast<float>(kBeta2 * second[i] + (1 - kBeta2) * gradient * gradient);
      values[i] = static_cast<float>(values[i] * (1 - learning_rate * weight_decay) -
                                     rate * first[i] / (std::sqrt(second[i] * correction) + kEpsilon));
    }
  });
}

}  // namespace ballast
