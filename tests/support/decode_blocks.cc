// Decodes the blocks on its input once with each instruction set, and writes the values as f32.
// Usage: decode_blocks TYPE

#include <algorithm>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "core/kernels/block_types.h"
#include "core/kernels/instruction_sets.h"

int main(int argc, char** argv) {
  using ballast::kBlockShapes;
  const auto* shape =
      std::ranges::find(kBlockShapes, argc == 2 ? argv[1] : "", &ballast::BlockTypeShape::name);
  if (shape == kBlockShapes.end()) return 2;
  const std::string blocks(std::istreambuf_iterator<char>(std::cin), {});
  for (const std::string& set : ballast::AvailableInstructionSets()) {
    ballast::UseInstructionSet(set);
    std::vector<float> values(blocks.size() / shape->bytes * shape->width);
    DecodeBlocks(shape->type, reinterpret_cast<const std::byte*>(blocks.data()), std::ssize(values),
                 values.data());
    std::cout.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * 4);
  }
}
