#include "core/nn/forward.h"

namespace ballast {

void RunMambaBlock(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x) {
  const MixerSpec& mixer = block.mixer;
  const int64_t channels = mixer.output.inputs;
  const Activation both = context.Linear(context.Normalize(x, mixer.input_norm), mixer.input);
  const Activation inner = both.Columns(0, channels);
  const Activation gate = both.Columns(channels, channels);
  context.Convolve(inner, layer);
  context.Activate(inner, ActivationFunction::kSilu, nullptr);

  const Activation selected = context.Linear(inner, mixer.selection);
  const int64_t rank = mixer.step.inputs;
  const int64_t size = (mixer.selection.outputs - rank) / 2;
  const Activation step = context.Linear(selected.Columns(0, rank), mixer.step);
  const Activation scanned =
      context.Scan(inner, step, selected.Columns(rank, size), selected.Columns(rank + size, size), layer);
  context.Activate(gate, ActivationFunction::kSilu, &scanned);
  context.AddLinear(x, gate, mixer.output);
}

// One product gives the gate, the convolution's input (the channels, what they write, what they read), and
// the steps.
void RunMamba2Block(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x) {
  const MixerSpec& mixer = block.mixer;
  const ScanSpec& scan = context.network().scan;
  const Activation all = context.Linear(context.Normalize(x, mixer.input_norm), mixer.input);
  const Activation gate = all.Columns(0, scan.channels);
  const Activation mixed = all.Columns(scan.channels, scan.conv_channels);
  context.Convolve(mixed, layer);
  context.Activate(mixed, ActivationFunction::kSilu, nullptr);

  const int64_t size = scan.groups * scan.state_size;
  const Activation scanned = context.Scan(
      mixed.Columns(0, scan.channels), all.Columns(scan.channels + scan.conv_channels, scan.heads),
      mixed.Columns(scan.channels, size), mixed.Columns(scan.channels + size, size), layer);
  context.Activate(gate, ActivationFunction::kSilu, &scanned);
  context.NormalizeInPlace(gate, mixer.output_norm);
  context.AddLinear(x, gate, mixer.output);
}

}  // namespace ballast
