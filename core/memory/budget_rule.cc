#include "core/memory/budget_rule.h"

#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {

int64_t BudgetRule::At(int64_t capacity) const {
  if (bytes && *bytes <= capacity) return *bytes;
  return static_cast<int64_t>(static_cast<double>(capacity) * share);
}

void BudgetRule::Check(const MemoryCapacity& capacity) const {
  if (bytes <= capacity.bytes) return;
  FailArgument("a budget of {} is more than {}, which is {}; use {}MiB or less", FormatBytes(*bytes),
               capacity.source, FormatBytes(capacity.bytes), capacity.bytes / kMiB);
}

}  // namespace ballast
