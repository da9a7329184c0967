#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/catalog/model_description.h"
#include "core/weights/placed_weights.h"

namespace ballast {

// An adapter's weights. They are paged on the host, even the small ones, since they lie side by side.
class AdapterWeights final : public PlacedWeights {
 public:
  // The description and its adapter outlive it.
  AdapterWeights(const std::string& model, const ModelDescription& description, const Adapter& adapter,
                 Pager& pager);

  void Attach(const std::string& /*model*/, double /*offload*/) override {}
  std::vector<LayerResidency> LocateLayers() const override;

  const Adapter& adapter() const { return adapter_; }
  // Calls visit(first, count, data) for each slice of a factor's rows, while it is pinned. It reads nothing
  // ahead, which would displace what the base has asked for.
  void ForEachSlice(const AdapterModule& module, bool up,
                    const std::function<void(int64_t, int64_t, const std::byte*)>& visit);

 private:
  const Adapter& adapter_;
};

// An adapter over its base, for one request.
struct BoundAdapter {
  // Null if that weight is not adapted.
  const AdapterModule* Find(WeightId id) const {
    return modules[id] < 0 ? nullptr : &weights.adapter().modules[modules[id]];
  }

  // Throws if a step may have read it wrongly.
  void Verify() const {
    if (failure) throw Error(*failure);
    weights.Verify();
  }

  AdapterWeights& weights;
  std::vector<int32_t> modules;
  // Set when a step cannot read it. The step goes on, for the other requests in it.
  std::optional<Error> failure;
};

}  // namespace ballast
