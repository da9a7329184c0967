#include "core/catalog/scoring.h"

#include <algorithm>
#include <cmath>

#include "core/base/format.h"

namespace ballast {

Scoring Scoring::Read(const JsonValue& config, const JsonValue& settings, int64_t count) {
  Scoring scoring;
  for (int64_t i = 0; i < count; ++i)
    scoring.labels.push_back(config["id2label"][std::to_string(i)].StringOr(Format("LABEL_{}", i)));
  const std::string problem = config["problem_type"].StringOr("");
  if (problem == "multi_label_classification" || count == 1) scoring.of_labels = Function::kSigmoid;
  if (problem == "regression") scoring.of_labels = Function::kNone;
  for (const JsonValue& name : {settings["activation_fn"], config["sentence_transformers"]["activation_fn"],
                                config["sbert_ce_default_activation_function"]}) {
    if (!name.present()) continue;
    if (name.String().ends_with(".Identity")) {
      scoring.of_relevance = Function::kNone;
    } else if (!name.String().ends_with(".Sigmoid")) {
      name.Refuse("which is not supported; supported are: Identity, Sigmoid");
    }
    break;
  }
  return scoring;
}

void Scoring::Apply(Function function, std::span<const float> logits, std::span<float> scores) {
  const float highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  std::ranges::transform(logits, scores.begin(), [&](float logit) {
    if (function == Function::kSoftmax) return static_cast<float>(std::exp(logit - highest) / total);
    return function == Function::kSigmoid ? 1 / (1 + std::exp(-logit)) : logit;
  });
}

}  // namespace ballast
