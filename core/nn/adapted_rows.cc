#include "core/nn/adapted_rows.h"

#include <algorithm>

#include "core/weights/adapter_slices.h"

namespace ballast {

void ForEachAdapted(
    std::span<const AdaptedRows> adapted, const LinearSpec& linear,
    const std::function<void(int64_t, int64_t, BoundAdapter&, const AdapterFactors&)>& visit) {
  for (const auto& [first, count, adapter] : adapted) {
    const AdapterFactors* factors = adapter->Find(linear.weight);
    if (factors == nullptr || adapter->failure) continue;
    const int64_t at_once = kAdapterFloats / factors->rank();
    try {
      for (int64_t done = 0; done < count; done += at_once)
        visit(first + done, std::min(at_once, count - done), *adapter, *factors);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kFailedPrecondition) throw;
      adapter->failure = error;
    }
  }
}

}  // namespace ballast
