#include "core/torch/gpu/state_transfers.h"

#include <algorithm>

namespace ballast {

void StateTransfers::Bring(SequenceState& state, int64_t layer, int64_t first, int64_t end, std::byte* to) {
  if (returning_.contains({&state, layer})) {
    step_.ring().Await();
    returning_.clear();
  }
  const StateGroup& group = state.layout().GroupOf(layer);
  const int64_t slab_bytes = group.shape.slab_bytes;
  staging_.resize(state.layout().staging_bytes());
  for (int64_t begin = first; begin < end; begin += group.staged_slabs()) {
    const int64_t count = std::min(group.staged_slabs(), end - begin);
    const std::span staged = std::span(staging_).first(count * slab_bytes);
    for (int64_t i = 0; i < count; ++i)
      state.ReadSlab(begin + i, layer, staged.subspan(i * slab_bytes, slab_bytes));
    step_.ring().Send(staged, to + (begin - first) * slab_bytes);
  }
}

void StateTransfers::Return(SequenceState& state, int64_t layer, int64_t block, const std::byte* from) {
  step_.Flush();
  HostRing& ring = step_.ring();
  const int64_t slab_bytes = state.layout().GroupOf(layer).shape.slab_bytes;
  if (slab_bytes <= ring.piece_bytes()) {
    ring.Fetch(from, slab_bytes, [&state, layer, block](int64_t /*offset*/, std::span<const std::byte> slab) {
      state.WriteSlab(block, layer, slab);
    });
    returning_.emplace(&state, layer);
    return;
  }
  // A slab is written whole, for its checksum.
  staging_.resize(state.layout().staging_bytes());
  ring.Fetch(from, slab_bytes, [this](int64_t offset, std::span<const std::byte> piece) {
    std::ranges::copy(piece, staging_.begin() + offset);
  });
  ring.Await();
  state.WriteSlab(block, layer, std::span(staging_).first(slab_bytes));
}

int64_t SlabOffset(const StateLayout& layout, int64_t layer) {
  return layout.SlotOf(layer).slab * layout.GroupOf(layer).shape.slab_bytes;
}

}  // namespace ballast
