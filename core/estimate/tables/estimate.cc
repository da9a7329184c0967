#include "core/estimate/tables/estimate.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/utf8.h"
#include "core/estimate/model_needs.h"
#include "core/estimate/tables/draft_advice.h"
#include "core/estimate/tables/formats.h"
#include "core/estimate/tables/mixture.h"
#include "core/estimate/tables/training.h"
#include "core/memory/allowances.h"
#include "core/os/system_limits.h"

namespace ballast {
namespace {

constexpr int64_t kUsualRank = 16;

void Tally(google::protobuf::RepeatedPtrField<v1::WeightGroup>& groups, std::string_view name,
           const InventoryItem& item) {
  const std::string valid = RepairUtf8(name);
  const auto found = std::find_if(groups.rbegin(), groups.rend(),
                                  [&](const v1::WeightGroup& group) { return group.name() == valid; });
  v1::WeightGroup& group = found == groups.rend() ? *groups.Add() : *found;
  group.set_name(valid);
  group.set_parameters(group.parameters() + (item.parameter ? item.elements : 0));
  group.set_bytes(group.bytes() + item.bytes);
}

std::string Verdict(const ModelNeeds& needs, const Placement& placement, const Deployment& daemon,
                    const v1::MixtureEstimate& mixture) {
  if (daemon.memory < needs.LeastBudget())
    return Format("It does not run: it needs --memory {}MiB.", needs.LeastBudget() / kMiB);
  if (!placement.runs)
    return Format("It does not run: it needs --vram {}MiB.", CeilDiv(needs.LeastVram(), kMiB));
  const bool gpu = daemon.vram > 0;
  const int64_t streamed = needs.paged - (gpu ? placement.weights_on_gpu : placement.weights_in_ram);
  const int64_t spilled = needs.state - (gpu ? placement.state_on_gpu : placement.state_in_ram);
  if (streamed == 0 && spilled == 0) return "It fits, and nothing streams.";
  const std::string reading =
      needs.experts.count == 0
          ? Format("each step streams {} of weights", FormatBytes(streamed))
          : Format("{:.0f}% of its experts stay, so each token reads about {} of weights",
                   std::floor(100 * placement.resident_expert_share),
                   FormatBytes(mixture.paging().read_bytes_per_token()));
  return Format("It runs, but {}{}; {} {}MiB keeps it all resident.", reading,
                spilled > 0 ? Format(" and {} of state", FormatBytes(spilled)) : "",
                gpu ? "--vram" : "--memory",
                CeilDiv(gpu ? needs.ResidentVram() : needs.ResidentBudget(), kMiB));
}

void AddPlacement(const ModelDescription& model, const ModelNeeds& needs, const Deployment& daemon,
                  int64_t free_bytes, const v1::MixtureEstimate& mixture, v1::PlacementEstimate& out) {
  const Placement placement = needs.Place(daemon.memory, daemon.vram);
  out.set_memory_bytes(daemon.memory);
  out.set_vram_bytes(daemon.vram);
  out.set_runs(placement.runs);
  out.set_gpu_weight_bytes(placement.weights_on_gpu);
  out.set_ram_weight_bytes(placement.weights_in_ram);
  out.set_disk_weight_bytes(placement.weights_from_disk);
  out.set_gpu_state_bytes(placement.state_on_gpu);
  out.set_ram_state_bytes(placement.state_in_ram);
  out.set_disk_state_bytes(placement.state_on_disk);
  const bool gpu = daemon.vram > 0;
  // A batch shares what every step reads, but each of its tokens may miss other experts.
  const int64_t weights = needs.experts.count > 0
                              ? placement.streamed_dense_bytes
                              : placement.weights_from_disk + (gpu ? placement.weights_in_ram : 0);
  const int64_t missed = mixture.paging().read_bytes_per_token() - placement.streamed_dense_bytes;
  const int64_t shared = weights + placement.state_on_disk + (gpu ? placement.state_in_ram : 0);
  out.set_streamed_bytes_per_token(missed +
                                   shared / (model.kind() == ModelKind::kGenerator ? needs.batch : 1));
  int64_t disk = placement.state_on_disk;
  for (const auto& file : model.files) disk += file->size();
  if (model.as_network().conversion) disk += model.as_network().conversion->file_bytes();
  out.set_disk_bytes(disk);
  out.set_verdict(Verdict(needs, placement, daemon, mixture));
  if (model.kind() == ModelKind::kGenerator && !gpu) out.set_draft_advice(AdviseOnDraft(needs, placement));

  const int64_t taken = std::clamp(daemon.memory, needs.LeastBudget(), needs.ResidentBudget());
  if (taken > free_bytes / 5 * 4)
    out.add_warnings(Format("It would take {}, which is over 80% of the {} of RAM that is free here.",
                            FormatBytes(taken), FormatBytes(free_bytes)));
  if (placement.state_on_disk > daemon.disk)
    out.add_warnings(
        Format("Its sequences would take turns, since their state is more than --disk, {}, holds.",
               FormatBytes(daemon.disk)));
  if (model.as_network().conversion && model.as_network().conversion->file_bytes() > daemon.disk)
    out.add_warnings(Format("Its converted weights need --disk {}MiB.",
                            CeilDiv(model.as_network().conversion->file_bytes(), kMiB)));
  if (needs.request_bytes > Allowances(kSaturated).max_request_bytes)
    out.add_warnings(
        Format("The request needs --max-request-bytes {}MiB.", CeilDiv(needs.request_bytes, kMiB)));
}

}  // namespace

v1::EstimateResponse Estimate(const ModelDescription& model, const v1::EstimateRequest& request,
                              const Deployment& daemon, int64_t free_bytes) {
  const int64_t rank = request.has_lora_rank() ? request.lora_rank() : kUsualRank;
  if (rank < 1 || rank > kLargestRank)
    FailArgument("the LoRA rank is {}, but it must be from 1 to {}", rank, kLargestRank);
  Deployment given = daemon;
  if (request.has_memory_bytes()) given.memory = std::clamp<int64_t>(request.memory_bytes(), 0, kSaturated);
  if (request.has_vram_bytes()) given.vram = std::clamp<int64_t>(request.vram_bytes(), 0, kSaturated);
  if (given.vram > 0 && daemon.vram == 0) {
    given.runtime_bytes = ExpectedRuntimeBytes(given.threads, true);
    given.torch_bytes = 0;
    given.gpu_runtime_bytes = kExpectedGpuRuntimeBytes;
  }
  const ModelNeeds needs(model, WorkloadOf(request), given);
  const std::vector<InventoryItem> items = TakeInventory(model);

  v1::EstimateResponse out;
  out.set_architecture(model.architecture());
  out.set_parameters(model.parameters);
  out.set_weight_bytes(model.weight_bytes);
  for (const InventoryItem& item : items) {
    if (item.trainable) out.set_trainable_parameters(out.trainable_parameters() + item.elements);
    Tally(*out.mutable_dtypes(), item.dtype, item);
    Tally(*out.mutable_layers(), LayerOf(item.name), item);
  }
  out.set_frozen_parameters(model.parameters - out.trainable_parameters());
  out.set_batch(needs.batch);
  out.set_seq_len(needs.length);
  out.set_runtime_bytes(needs.Runtime(given.memory));
  out.set_activation_bytes(needs.activations);
  out.set_state_bytes(needs.state);
  out.set_min_budget_bytes(needs.LeastBudget());
  out.set_resident_budget_bytes(needs.ResidentBudget());
  if (given.vram > 0) {
    out.set_min_vram_bytes(needs.LeastVram());
    out.set_resident_vram_bytes(needs.ResidentVram());
  }
  out.set_lora_rank(rank);
  if (needs.experts.count > 0) {
    *out.mutable_mixture() = EstimateMixture(model, needs, request, given);
  } else if (request.has_hit_rate() || request.has_read_bytes_per_second()) {
    FailArgument("a hit rate and a rate of reading are for a mixture's experts, and this model has none");
  }
  AddPlacement(model, needs, given, free_bytes, out.mixture(), *out.mutable_placement());
  AddTraining(model, needs, items, rank, out);
  AddFormats(items, rank, out);
  if (model.kind() == ModelKind::kGenerator && CanTune(model.network())) {
    const TuningBudgets budgets = needs.Tuning({rank, AdapterParameters(items, rank)});
    out.mutable_tuning()->set_min_budget_bytes(budgets.least);
    out.mutable_tuning()->set_resident_budget_bytes(budgets.resident);
    out.mutable_tuning()->set_min_vram_bytes(budgets.least_vram);
    out.mutable_tuning()->set_resident_vram_bytes(budgets.resident_vram);
  }
  return out;
}

Workload WorkloadOf(const v1::EstimateRequest& request) {
  Workload workload{.constrained = request.constrained()};
  if (request.has_batch()) workload.batch = request.batch();
  if (request.has_seq_len()) workload.length = request.seq_len();
  return workload;
}

Settings SettingsOf(const google::protobuf::RepeatedPtrField<v1::ModelOption>& options) {
  Settings settings;
  for (const v1::ModelOption& option : options) settings[option.key()].push_back(option.value());
  return settings;
}

int64_t FreeMemory(const Path& system_root) {
  int64_t free = kSaturated;
  for (const MemoryPool& pool : ReadMemoryPools(system_root))
    free = std::min(free, pool.capacity - pool.used);
  return std::max<int64_t>(free, 0);
}

}  // namespace ballast
