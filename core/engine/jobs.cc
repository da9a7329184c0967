#include "core/engine/jobs.h"

#include <algorithm>

namespace ballast {
Lease AcquireVersion(Registry& registry, const ModelRef& model, Registry::Pending& pending) {
  Lease lease = registry.Acquire(model.name, pending);
  if (lease && !model.version.empty() && model.version != lease->folder().version) {
    Fail(ErrorCode::kNotFound, "version {} of model {} is not served; version {} is", Quoted(model.version),
         Quoted(model.name), lease->folder().version);
  }
  return lease;
}

const Tokenizer& TokenizerOf(const Model& model) {
  if (model.tokenizer() == nullptr) FailNoTokenizer(model.name());
  return *model.tokenizer();
}

void CheckIds(std::span<const int32_t> ids, int64_t limit, std::string_view what, std::string_view range) {
  const auto outside = std::ranges::find_if(ids, [&](int32_t id) { return id < 0 || id >= limit; });
  if (outside == ids.end()) return;
  FailArgument("{} {} at position {} is outside {}, which is 0 to {}", what, *outside, outside - ids.begin(),
               range, limit - 1);
}

}  // namespace ballast
