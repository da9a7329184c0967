#include "server/api/scores.h"

#include "core/catalog/scoring.h"

namespace ballast {

std::optional<bool> ReadRawScores(const Field& parameters) {
  std::optional<bool> raw;
  std::string_view said_by;
  for (const std::string_view name : {"raw_scores", "use_activation", "activation", "normalize"}) {
    const Field field = parameters[name];
    if (!field.present()) continue;
    const bool wanted = field.Bool() == (name == "raw_scores");
    if (raw && *raw != wanted) field.Refuse(Format("but '{}' asks for the opposite; leave one out", said_by));
    raw = wanted;
    said_by = name;
  }
  return raw;
}

void ChooseRelevance(std::optional<bool> raw, Embeddings& result) {
  if (raw)
    Scoring::Apply(*raw ? Scoring::Function::kNone : Scoring::Function::kSigmoid, result.logits,
                   result.scores);
}

}  // namespace ballast
