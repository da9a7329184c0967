#include "core/kernels/matmul_decoded.h"

#include <algorithm>
#include <array>

#include "core/base/arithmetic.h"
#include "core/base/units.h"
#include "core/kernels/parallel.h"

namespace ballast {

void MultiplyDecoded(const Product& product, const PanelDecoder& decode, const PackedInput* packed,
                     int64_t first_input) {
  const Rows& x = product.x;
  const Rows& y = product.y;
  const bool input_major = product.input_major;
  const int64_t panel_inputs = input_major ? Panel::kLines : Panel::kColumns;
  const int64_t panel_outputs = input_major ? Panel::kColumns : Panel::kLines;

  const auto add = [&](int64_t input, int64_t output) {
    alignas(64) std::array<float, Panel::kLines * Panel::kColumns> values;
    const int64_t inputs = std::min(panel_inputs, x.width - input);
    const int64_t outputs = std::min(panel_outputs, y.width - output);
    decode(input_major ? Panel{input, inputs, output, outputs, values.data()}
                       : Panel{output, outputs, input, inputs, values.data()});
    const Product part{.x = x.Columns(input, inputs),
                       .y = y.Columns(output, outputs),
                       .weights = reinterpret_cast<const std::byte*>(values.data()),
                       .input_major = input_major,
                       .overwrite = product.overwrite && input == 0};
    if (packed == nullptr) {
      MultiplyStreaming(part);
    } else {
      MultiplyPacked(part, *packed, first_input + input);
    }
  };

  // A task has outputs of its own, and takes their panels in the order that they are stored in.
  const int64_t tasks = ShareCount(x.width * y.width, x.count, input_major ? x.width * y.width : 512 * kKiB);
  const int64_t share = RoundUp(CeilDiv(y.width, tasks), panel_outputs);
  ParallelFor(CeilDiv(y.width, share), [&](int64_t task) {
    const int64_t across = CeilDiv(x.width, panel_inputs);
    const int64_t down = CeilDiv(std::min(share, y.width - task * share), panel_outputs);
    for (int64_t i = 0; i < across * down; ++i) {
      add((input_major ? i / down : i % across) * panel_inputs,
          task * share + (input_major ? i % down : i / across) * panel_outputs);
    }
  });
}

}  // namespace ballast
