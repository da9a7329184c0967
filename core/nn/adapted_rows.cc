#include "core/nn/adapted_rows.h"

#include <algorithm>

#include "core/estimate/footprint.h"

namespace ballast {

void ForEachAdapted(
    std::span<const AdaptedRows> adapted, const LinearSpec& linear,
    const std::function<void(int64_t, int64_t, AdapterWeights&, const AdapterModule&)>& visit) {
  for (const auto& [first, count, adapter] : adapted) {
    const AdapterModule* module = adapter->Find(linear.weight);
    if (module == nullptr || adapter->failure) continue;
    const int64_t at_once = kAdapterFloats / module->rank();
    try {
      for (int64_t done = 0; done < count; done += at_once)
        visit(first + done, std::min(at_once, count - done), adapter->weights, *module);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kFailedPrecondition) throw;
      adapter->failure = error;
    }
  }
}

}  // namespace ballast
