#include <algorithm>

#include "core/families/builder.h"
#include "core/families/families.h"

namespace ballast {
namespace {

void IgnoreOtherModalities(Network& network) {
  for (const std::string_view part : {"vision_tower", "visual", "audio_tower", "multi_modal_projector",
                                      "embed_vision", "embed_audio", "vision_embedder", "mtp"}) {
    network.ignored.push_back(Format("{}.*", part));
    network.ignored.push_back(Format("model.{}.*", part));
  }
}

}  // namespace

void AcceptMultimodalNames(Network& network) {
  for (const char* prefix : {"model.language_model.", "language_model.model."}) {
    const Renaming renaming{network.decoder_prefix, prefix};
    if (std::ranges::count(network.renamings, renaming) == 0) network.renamings.push_back(renaming);
  }
  IgnoreOtherModalities(network);
}

void DescribeTextModel(const JsonValue& config, Network& network,
                       void (*describe)(const JsonValue&, Network&), const MultimodalDefaults& defaults) {
  const JsonValue text = config["text_config"];
  if (!text.is_object()) text.Refuse("but it must describe the text model");
  // Names are those of transformers' modules, which adapters use too. Checkpoints may have those of its
  // earlier releases, or of the text model alone.
  network.decoder_prefix = "model.language_model.";
  network.renamings = {{network.decoder_prefix, "language_model.model."},
                       {network.decoder_prefix, "model."},
                       {"lm_head.", "language_model.lm_head."}};
  describe(text, network);
  IgnoreOtherModalities(network);
  if (network.generates()) {
    const bool usual = defaults.tied || text["tie_word_embeddings"].BoolOr(false);
    SetHeadTied(network, config["tie_word_embeddings"].BoolOr(usual));
  } else {
    network.ignored.emplace_back("language_model.lm_head.weight");
  }
}

}  // namespace ballast
