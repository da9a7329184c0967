#include <vector>

#include "core/families/decoder.h"

namespace ballast {

// Llama, but some layers have no RoPE. If it uses a window, that is in those layers.
void DescribeSmolLm3(const JsonValue& config, Network& network) {
  Decoder decoder(config, network,
                  {.vocabulary = 128'256,
                   .hidden = 2048,
                   .inner = 11'008,
                   .layers = 36,
                   .heads = 16,
                   .kv_heads = 4,
                   .context = 32'768,
                   .rope_base = 2e6,
                   .tied = true,
                   .pad_id = 128'004});
  decoder.qkv_bias = decoder.output_bias = config["attention_bias"].BoolOr(false);
  decoder.mlp_bias = config["mlp_bias"].BoolOr(false);

  // Despite the field's name, a 1 marks a layer that has RoPE.
  const JsonValue listed = config["no_rope_layers"];
  const std::vector<JsonValue> marks = listed.present() ? listed.Items() : std::vector<JsonValue>();
  if (listed.present() && std::ssize(marks) < decoder.layers())
    listed.Refuse(Format("but there are {} layers", decoder.layers()));
  const int64_t interval = config["no_rope_layer_interval"].IntOr(4, 1, kLargestTable);
  const auto lacks_rope = [&](int64_t layer) {
    return listed.present() ? marks[layer].Int(0, 1) == 0 : (layer + 1) % interval == 0;
  };

  const bool slides = config["use_sliding_window"].BoolOr(false);
  const std::vector<int64_t> windows =
      decoder.ReadWindows(slides ? config["sliding_window"].IntOr(0, 1, kLargestTable) : 0, lacks_rope);
  const auto rotary = decoder.ReadRope();
  for (int64_t layer = 0; layer < decoder.layers(); ++layer)
    decoder.AddLayer(lacks_rope(layer) ? nullptr : rotary, windows[layer]);
  decoder.Finish();
}

}  // namespace ballast
