#include "core/families/encoder_heads.h"

#include "core/families/builder.h"

namespace ballast {

void AddEncoderHead(const JsonValue& config, Network& network, const TextHead& of_texts) {
  if (ScoresTokens(network.task)) AddTokenScores(config, network, "qa_outputs");
  if (network.task != Task::kClassify) return;
  network.classifier.dense =
      AddLinear(network, of_texts.dense, network.hidden, network.hidden, {.bias = true});
  network.classifier.activation = of_texts.activation;
  AddScores(config, network, of_texts.scores, {.bias = true});
}

void AddTokenScores(const JsonValue& config, Network& network, const std::string& answer_module) {
  network.classifier.pooling = Classifier::Pooling::kNone;
  if (network.task == Task::kAnswer) {
    network.classifier.scores = AddLinear(network, answer_module, network.hidden, 2, {.bias = true});
  } else {
    AddScores(config, network, "classifier", {.bias = true});
  }
}

}  // namespace ballast
