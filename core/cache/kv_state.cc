#include "core/cache/kv_state.h"

#include <algorithm>

#include "core/os/anonymous_buffer.h"

namespace ballast {
namespace {

constexpr int64_t kBookkeepingBytes = 192;  // A Block, its control block and its places in the tables.

int64_t BlockCharge(const KvLayout& layout) {
  return AnonymousBuffer::Footprint(layout.block_bytes()) + kBookkeepingBytes;
}

}  // namespace

struct KvState::Block {
  Block(MemoryManager& memory, const KvLayout& layout)
      : charge(memory.Charge(Purpose::kState, BlockCharge(layout))), buffer(layout.block_bytes()) {}

  Reservation charge;
  AnonymousBuffer buffer;
};

KvState::KvState(MemoryManager& memory, KvLayout layout, std::vector<int64_t> windows)
    : memory_(memory), layout_(layout), layers_(windows.size()) {
  for (size_t i = 0; i < windows.size(); ++i) layers_[i].window = windows[i];
}

int64_t KvState::PeakBytes(const KvLayout& layout, std::span<const int64_t> windows, int64_t tokens,
                           int64_t step_tokens) {
  int64_t blocks = 0;
  for (const int64_t window : windows) {
    const int64_t all = CeilDiv(tokens, kBlockTokens);
    blocks += window == 0 ? all : std::min(all, CeilDiv(window + step_tokens, kBlockTokens) + 1);
  }
  return SaturatingMul(blocks, BlockCharge(layout));
}

void KvState::Extend(int64_t tokens) {
  for (Layer& layer : layers_) {
    const int64_t first_seen = layer.window == 0 ? 0 : size_ - layer.window + 1;
    for (; (layer.first_live + 1) * kBlockTokens <= first_seen; ++layer.first_live) {
      layer.owners[layer.first_live] = nullptr;
      layer.data[layer.first_live] = nullptr;
    }
    while (std::ssize(layer.owners) * kBlockTokens < size_ + tokens) {
      layer.owners.push_back(std::make_shared<Block>(memory_, layout_));
      layer.data.push_back(layer.owners.back()->buffer.data());
    }
  }
  size_ += tokens;
}

}  // namespace ballast
