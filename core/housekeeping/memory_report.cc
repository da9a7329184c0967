#include "core/housekeeping/memory_report.h"

#include <algorithm>

namespace ballast {

namespace {

auto RowOf(auto& rows, const ModelPaging& like) {
  return std::ranges::find_if(
      rows, [&](const ModelPaging& row) { return row.model == like.model && row.device == like.device; });
}

}  // namespace

void MemoryReport::AddPaging(const std::vector<ModelPaging>& rows) {
  for (const ModelPaging& row : rows) {
    auto sum = RowOf(models, row);
    if (sum == models.end()) sum = models.insert(sum, {row.model, row.device});
    sum->resident += row.resident;
    sum->paged_in += row.paged_in;
    sum->evicted += row.evicted;
    sum->expert_hits += row.expert_hits;
    sum->expert_misses += row.expert_misses;
    sum->expert_paged_in += row.expert_paged_in;
    sum->experts += row.experts;
    sum->resident_experts += row.resident_experts;
  }
}

MemoryReport MemoryReport::Since(const MemoryReport& start) const {
  MemoryReport since = *this;
  for (size_t i = 0; i < start.devices.size(); ++i)
    since.devices[i].ledger = devices[i].ledger.Since(start.devices[i].ledger);
  for (ModelPaging& model : since.models) {
    const auto before = RowOf(start.models, model);
    if (before == start.models.end()) continue;
    model.paged_in -= before->paged_in;
    model.evicted -= before->evicted;
    model.expert_hits -= before->expert_hits;
    model.expert_misses -= before->expert_misses;
    model.expert_paged_in -= before->expert_paged_in;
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
