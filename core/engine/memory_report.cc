#include "core/engine/memory_report.h"

#include <algorithm>

namespace ballast {

MemoryReport MemoryReport::Since(const MemoryReport& start) const {
  MemoryReport since = *this;
  for (size_t i = 0; i < start.devices.size(); ++i)
    since.devices[i].ledger = devices[i].ledger.Since(start.devices[i].ledger);
  for (ModelPaging& model : since.models) {
    const auto before = std::ranges::find(start.models, model.model, &ModelPaging::model);
    if (before == start.models.end()) continue;
    model.paged_in -= before->paged_in;
    model.evicted -= before->evicted;
  }
  for (size_t i = 0; i < caches.size(); ++i) {
    since.caches[i].hits -= start.caches[i].hits;
    since.caches[i].misses -= start.caches[i].misses;
    since.caches[i].evictions -= start.caches[i].evictions;
  }
  for (size_t i = 0; i < gc.size(); ++i) {
    since.gc[i].runs -= start.gc[i].runs;
    since.gc[i].released_bytes -= start.gc[i].released_bytes;
  }
  since.steps -= start.steps;
  since.batched_jobs -= start.batched_jobs;
  since.preemptions -= start.preemptions;
  return since;
}

}  // namespace ballast
