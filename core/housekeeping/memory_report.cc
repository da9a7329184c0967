#include "core/housekeeping/memory_report.h"

#include <map>
#include <string>
#include <utility>

namespace ballast {

namespace {

// Where each model's row on each device is.
auto IndexOf(const std::vector<ModelPaging>& rows) {
  std::map<std::pair<std::string, DeviceId>, size_t> index;
  for (size_t i = 0; i < rows.size(); ++i) index[{rows[i].model, rows[i].device}] = i;
  return index;
}

}  // namespace

void MemoryReport::AddPaging(const std::vector<ModelPaging>& rows) {
  auto index = IndexOf(models);
  for (const ModelPaging& row : rows) {
    const auto [place, added] = index.try_emplace({row.model, row.device}, models.size());
    if (added) models.push_back({row.model, row.device});
    ModelPaging& sum = models[place->second];
    sum.resident += row.resident;
    sum.paged_in += row.paged_in;
    sum.evicted += row.evicted;
    sum.expert_hits += row.expert_hits;
    sum.expert_misses += row.expert_misses;
    sum.expert_paged_in += row.expert_paged_in;
    sum.experts += row.experts;
    sum.resident_experts += row.resident_experts;
  }
}

MemoryReport MemoryReport::Since(const MemoryReport& start) const {
  MemoryReport since = *this;
  for (size_t i = 0; i < start.devices.size(); ++i)
    since.devices[i].ledger = devices[i].ledger.Since(start.devices[i].ledger);
  const auto index = IndexOf(start.models);
  for (ModelPaging& model : since.models) {
    const auto place = index.find({model.model, model.device});
    if (place == index.end()) continue;
    const ModelPaging& before = start.models[place->second];
    model.paged_in -= before.paged_in;
    model.evicted -= before.evicted;
    model.expert_hits -= before.expert_hits;
    model.expert_misses -= before.expert_misses;
    model.expert_paged_in -= before.expert_paged_in;
  }
  for (size_t i = 0; i < caches.size(); ++i) {
    since.caches[i].hits -= start.caches[i].hits;
    since.caches[i].misses -= start.caches[i].misses;
    since.caches[i].evictions -= start.caches[i].evictions;
  }
  for (const auto& [device, before] : start.upkeep) {
    GcCounts& gc = since.upkeep[device].gc;
    for (size_t i = 0; i < gc.size(); ++i) {
      gc[i].runs -= before.gc[i].runs;
      gc[i].released_bytes -= before.gc[i].released_bytes;
    }
  }
  since.steps -= start.steps;
  since.batched_jobs -= start.batched_jobs;
  since.preemptions -= start.preemptions;
  return since;
}

}  // namespace ballast
