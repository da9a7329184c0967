#include "core/nn/backend.h"

#include "core/base/log.h"

namespace ballast {

void Backend::WarnOfExcess(const Model& model, int64_t bytes) {
  if (bytes > 0)
    Log(LogLevel::kWarning, "a step of {} needed {} more than was reserved for it", Quoted(model.name()),
        FormatBytes(bytes));
}

}  // namespace ballast
