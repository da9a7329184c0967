#include "core/weights/paging_counters.h"

namespace ballast {

std::shared_ptr<PagingCounters> PagingTable::Of(const std::string& model) {
  const bool counted = counters_.contains(model) || counters_.size() < kMostModels;
  std::shared_ptr<PagingCounters>& counters = counters_[counted ? model : std::string(kOtherModels)];
  if (!counters) counters = std::make_shared<PagingCounters>();
  return counters;
}

}  // namespace ballast
