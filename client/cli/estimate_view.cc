#include "client/cli/estimate_view.h"

#include <nlohmann/json.hpp>

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "core/base/arithmetic.h"
#include "core/base/units.h"

namespace ballast {
namespace {

using Table = std::vector<std::vector<std::string>>;

std::string Count(int64_t count) {
  std::string digits = std::to_string(count);
  for (int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

void PrintAfterGap(const Table& rows, size_t first_number) {
  std::cout << '\n';
  PrintTable(rows, first_number);
}

void PrintLayers(const v1::EstimateResponse& estimate, bool every) {
  Table rows = {{"LAYER", "PARAMETERS", "BYTES"}};
  const auto& layers = estimate.layers();
  const auto stem = [](const std::string& name) {
    return name.substr(0, name.find_last_not_of("0123456789") + 1);
  };
  for (int first = 0, end = 0; first < layers.size(); first = end) {
    const v1::WeightGroup& layer = layers[end++];
    while (!every && end < layers.size() && layers[end].bytes() == layer.bytes() &&
           stem(layers[end].name()) == stem(layer.name()))
      ++end;
    const std::string last = layers[end - 1].name().substr(stem(layer.name()).size());
    rows.push_back({end - first == 1 ? layer.name() : Format("{} to {}, each", layer.name(), last),
                    Count(layer.parameters()), FormatBytes(layer.bytes())});
  }
  for (const v1::WeightGroup& type : estimate.dtypes())
    rows.push_back({"all " + type.name(), Count(type.parameters()), FormatBytes(type.bytes())});
  PrintAfterGap(rows, 1);
}

void PrintServing(const v1::EstimateResponse& estimate) {
  Table rows = {{Format("SERVING a batch of {}{}", estimate.batch(),
                        estimate.seq_len() > 0 ? Format(", {} long", estimate.seq_len()) : ""),
                 "BYTES"},
                {"runtime", FormatBytes(estimate.runtime_bytes())},
                {"activations", FormatBytes(estimate.activation_bytes())},
                {"state", FormatBytes(estimate.state_bytes())},
                {"smallest --memory that runs it", FormatBytes(estimate.min_budget_bytes())}};
  const v1::PlacementEstimate& place = estimate.placement();
  if (place.vram_bytes() > 0) {
    rows.push_back({"smallest --vram that runs it", FormatBytes(estimate.min_vram_bytes())});
    rows.push_back({"smallest --vram that keeps it resident", FormatBytes(estimate.resident_vram_bytes())});
  } else {
    rows.push_back(
        {"smallest --memory that keeps it resident", FormatBytes(estimate.resident_budget_bytes())});
  }
  PrintAfterGap(rows, 1);
}

void PrintAlternatives(const v1::EstimateResponse& estimate) {
  Table formats = {{"FORMAT", "WEIGHTS", "SAVING"}};
  for (const v1::FormatEstimate& row : estimate.formats())
    formats.push_back({row.format(), FormatBytes(row.weight_bytes()), Format("{:.0f}%", 100 * row.saving())});
  PrintAfterGap(formats, 1);
  Table training = {{"TRAINING", "TRAINABLE", "WEIGHTS", "GRADIENTS", "ADAMW", "ACTIVATIONS", "TOTAL"}};
  for (const v1::TrainingEstimate& row : estimate.training()) {
    training.push_back(
        {Format("{}{}",
                row.method() == "lora" ? Format("LoRA of rank {}", estimate.lora_rank()) : row.method(),
                row.checkpointing() ? ", checkpointed" : ""),
         Count(row.trainable_parameters()), FormatBytes(row.weight_bytes()),
         FormatBytes(row.gradient_bytes()), FormatBytes(row.optimizer_bytes()),
         FormatBytes(row.activation_bytes()), FormatBytes(row.total_bytes())});
  }
  PrintAfterGap(training, 1);
  if (!estimate.has_tuning()) return;
  const v1::TuningEstimate& tuning = estimate.tuning();
  Table budgets = {
      {"BALLAST TUNE", "A SAMPLE AT A TIME", "WHOLE BATCH, RESIDENT"},
      {"--memory", FormatBytes(tuning.min_budget_bytes()), FormatBytes(tuning.resident_budget_bytes())}};
  if (tuning.min_vram_bytes() > 0)
    budgets.push_back(
        {"--vram", FormatBytes(tuning.min_vram_bytes()), FormatBytes(tuning.resident_vram_bytes())});
  PrintAfterGap(budgets, 1);
}

std::string BudgetsOf(const v1::PlacementEstimate& place) {
  return Format("--memory {}{}", FormatBytes(place.memory_bytes()),
                place.vram_bytes() > 0 ? " --vram " + FormatBytes(place.vram_bytes()) : "");
}

void PrintPlacement(const v1::PlacementEstimate& place) {
  Table rows = {{"AT " + BudgetsOf(place), "WEIGHTS", "STATE"}};
  if (place.vram_bytes() > 0)
    rows.push_back(
        {"on the GPU", FormatBytes(place.gpu_weight_bytes()), FormatBytes(place.gpu_state_bytes())});
  rows.push_back({"in RAM", FormatBytes(place.ram_weight_bytes()), FormatBytes(place.ram_state_bytes())});
  rows.push_back(
      {"from disk", FormatBytes(place.disk_weight_bytes()), FormatBytes(place.disk_state_bytes())});
  PrintAfterGap(rows, 1);
  std::cout << Format("{} streams for each token or run, and the disk needs {}.\n",
                      FormatBytes(place.streamed_bytes_per_token()), FormatBytes(place.disk_bytes()));
}

std::vector<std::string> PagingRow(const std::string& name, const v1::ExpertPagingEstimate& paging) {
  return {name,
          FormatBytes(paging.budget_bytes()),
          Format("{:.0f}%", 100 * paging.resident_share()),
          Format("{:.0f}%", 100 * paging.hit_rate()),
          FormatBytes(paging.read_bytes_per_token()),
          paging.has_max_tokens_per_second() ? Format("{:.1f}", paging.max_tokens_per_second()) : "-"};
}

void PrintMixture(const v1::MixtureEstimate& mixture, const char* budget) {
  PrintAfterGap({{Format("MIXTURE with {} active parameters", Count(mixture.active_parameters())), "BYTES"},
                 {"dense weights", FormatBytes(mixture.dense_bytes())},
                 {Format("{} experts", Count(mixture.experts())), FormatBytes(mixture.expert_bytes())},
                 {Format("the {} that a token uses", Count(mixture.experts_per_token())),
                  FormatBytes(mixture.expert_bytes_per_token())},
                 {Format("smallest {} that keeps the dense weights", budget),
                  FormatBytes(mixture.dense_budget_bytes())}},
                1);
  Table rows = {{"EXPERTS", budget, "RESIDENT", "HIT RATE", "READ FOR A TOKEN", "TOKENS/S AT MOST"}};
  for (const v1::ExpertPagingEstimate& paging : mixture.alternatives()) rows.push_back(PagingRow("", paging));
  if (mixture.has_paging()) rows.push_back(PagingRow("as asked", mixture.paging()));
  PrintAfterGap(rows, 1);
  std::cout << Format("{}\nThe speed is what reading alone allows, at {}/s; --read-rate sets that.\n",
                      mixture.hit_rate_source(), FormatBytes(mixture.read_bytes_per_second()));
}

std::string SharingVerdict(int64_t memory, const SharedBudgets& together) {
  if (memory < together.least)
    return Format("They do not all run: they need --memory {}MiB.", CeilDiv(together.least, kMiB));
  if (memory >= together.resident) return "They fit together, and nothing streams.";
  return Format("They run, but may take turns and stream weights; --memory {}MiB keeps them all resident.",
                CeilDiv(together.resident, kMiB));
}

}  // namespace

void PrintEstimate(const v1::EstimateResponse& estimate, bool layers) {
  const v1::PlacementEstimate& place = estimate.placement();
  std::cout << Format("At {}: {}\n", BudgetsOf(place), place.verdict());
  if (!place.draft_advice().empty()) std::cout << place.draft_advice() << '\n';
  for (const std::string& warning : place.warnings()) std::cout << "Warning: " << warning << '\n';
  std::cout << Format("\n{}: {} parameters ({} trainable, {} frozen) in {}\n", estimate.architecture(),
                      Count(estimate.parameters()), Count(estimate.trainable_parameters()),
                      Count(estimate.frozen_parameters()), FormatBytes(estimate.weight_bytes()));
  PrintServing(estimate);
  if (place.runs()) PrintPlacement(place);
  if (estimate.has_mixture())
    PrintMixture(estimate.mixture(), place.vram_bytes() > 0 ? "--vram" : "--memory");
  PrintLayers(estimate, layers);
  PrintAlternatives(estimate);
}

void PrintSharing(std::span<const std::string> names, std::span<const v1::EstimateResponse> alone,
                  const SharedBudgets& together, bool json) {
  const int64_t memory = alone[0].placement().memory_bytes();
  const std::string verdict = SharingVerdict(memory, together);
  if (json) {
    nlohmann::json models = nlohmann::json::array();
    for (const v1::EstimateResponse& each : alone) models.push_back(nlohmann::json::parse(ToJson(each)));
    std::cout << nlohmann::json{{"verdict", verdict},
                                {"min_budget_bytes", together.least},
                                {"resident_budget_bytes", together.resident},
                                {"models", models}}
              << '\n';
    return;
  }
  std::cout << Format("At --memory {}: {}\n", FormatBytes(memory), verdict);
  Table rows = {{"MODEL", "WEIGHTS", "RUNS IN", "RESIDENT IN"}};
  int64_t weights = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    weights += alone[i].weight_bytes();
    rows.push_back({names[i], FormatBytes(alone[i].weight_bytes()), FormatBytes(alone[i].min_budget_bytes()),
                    FormatBytes(alone[i].resident_budget_bytes())});
    for (const std::string& warning : alone[i].placement().warnings())
      std::cout << Format("Warning, of {}: {}\n", Printable(names[i]), warning);
  }
  rows.push_back(
      {"together", FormatBytes(weights), FormatBytes(together.least), FormatBytes(together.resident)});
  PrintAfterGap(rows, 1);
}

void PrintVerified(const v1::VerifyModelResponse& reply) {
  const v1::EstimateResponse& estimate = reply.estimate();
  std::cout << Format("verified a batch of {}{} in {:.2f} s\n", estimate.batch(),
                      estimate.seq_len() > 0 ? Format(", {} long,", estimate.seq_len()) : "",
                      reply.seconds());
  PrintTable(
      {{"measured peak of the daemon", FormatBytes(reply.measured_peak_bytes())},
       {"estimated, with this model alone and resident", FormatBytes(estimate.resident_budget_bytes())},
       {"smallest budget that runs it", FormatBytes(estimate.min_budget_bytes())},
       {"budget", FormatBytes(estimate.placement().memory_bytes())}},
      1);
}

}  // namespace ballast
