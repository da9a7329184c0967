#include "core/state/state_layout.h"

#include <algorithm>
#include <numeric>

#include "core/base/arithmetic.h"
#include "core/base/units.h"

namespace ballast {
namespace {

int64_t SlabBytes(const StateSpec& spec, KvType kv_dtype, StateLayout::Form form) {
  if (const auto* recurrent = std::get_if<RecurrentSpec>(&spec)) return 4 * recurrent->floats;
  const auto& kv = std::get<KvSpec>(spec);
  const KvLayout layout{kv.heads, kv.head_size, kv_dtype};
  return form == StateLayout::Form::kGpu ? layout.gpu_block_bytes() : layout.block_bytes();
}

int64_t WindowOf(const StateSpec& spec) {
  const auto* kv = std::get_if<KvSpec>(&spec);
  return kv == nullptr ? 0 : kv->window;
}

// Blocks fill a device in multiples of `unit`, and stop short of its end by less than the largest.
struct BlockSizes {
  BlockSizes(std::span<const StateGroup> groups, DeviceId device) {
    for (const StateGroup& group : groups) {
      unit = std::gcd(unit, group.shape.block_charge(device));
      largest = std::max(largest, group.shape.block_charge(device));
    }
  }

  int64_t unit = 0;
  int64_t largest = 0;
};

}  // namespace

int64_t StateGroup::EndBlock(int64_t tokens) const { return recurrent() ? 1 : CeilDiv(tokens, kBlockTokens); }

int64_t StateGroup::FirstBlock(int64_t tokens) const {
  const int64_t window = WindowOf(spec);
  return window == 0 ? 0 : std::max<int64_t>(tokens + 1 - window, 0) / kBlockTokens;
}

int64_t StateGroup::PeakBlocks(int64_t tokens, int64_t step_tokens) const {
  const int64_t window = WindowOf(spec);
  if (window == 0) return EndBlock(tokens);
  return std::min(EndBlock(tokens), CeilDiv(window + step_tokens, kBlockTokens) + 1);
}

// Few enough to be in the CPU's cache still when they are used.
int64_t StateGroup::staged_slabs() const {
  return recurrent() ? 1 : std::clamp<int64_t>(kMiB / shape.slab_bytes, 1, 64);
}

StateLayout::StateLayout(std::span<const StateSpec> specs, KvType kv_dtype, Form form, Accelerator* gpu) {
  Parts parts{.kv_dtype = kv_dtype, .home = gpu == nullptr ? kHost : gpu->id()};
  for (const StateSpec& spec : specs) {
    Slot& slot = parts.slots.emplace_back();
    if (std::holds_alternative<std::monostate>(spec)) continue;
    slot.group = std::ranges::find(parts.groups, spec, &StateGroup::spec) - parts.groups.begin();
    if (slot.group == parts.groups.size())
      parts.groups.push_back({spec, {.slab_bytes = SlabBytes(spec, kv_dtype, form), .gpu = gpu}});
    slot.slab = parts.groups[slot.group].shape.layers++;
  }
  parts_ = std::make_shared<const Parts>(std::move(parts));
}

int64_t StateLayout::bytes_per_token() const {
  int64_t bytes = 0;
  for (const StateGroup& group : groups()) {
    if (!group.recurrent()) bytes += group.shape.block_bytes() / kBlockTokens;
  }
  return bytes;
}

int64_t StateLayout::bytes_per_sequence() const {
  int64_t bytes = 0;
  for (const StateGroup& group : groups()) {
    if (group.recurrent()) bytes += group.shape.block_bytes();
  }
  return bytes;
}

int64_t StateLayout::staging_bytes() const {
  int64_t bytes = 0;
  for (const StateGroup& group : groups())
    bytes = std::max(bytes, group.staged_slabs() * group.shape.slab_bytes);
  return bytes;
}

int64_t StateLayout::PeakBytes(int64_t tokens, int64_t step_tokens) const {
  int64_t bytes = 0;
  for (const StateGroup& group : groups()) {
    const int64_t own = SaturatingMul(group.PeakBlocks(tokens, step_tokens), group.shape.block_charge());
    bytes = std::min(bytes + own, kSaturated);
  }
  return bytes;
}

int64_t StateLayout::BookkeepingBytes(int64_t tokens, int64_t step_tokens) const {
  // A table keeps the places of blocks that have left the window, and grows by doubling.
  constexpr int64_t kPlaceBytes = 2 * sizeof(std::shared_ptr<void>);
  int64_t bytes = 0;
  for (const StateGroup& group : groups()) {
    bytes += group.EndBlock(tokens) * kPlaceBytes +
             group.PeakBlocks(tokens, step_tokens) * group.shape.bookkeeping_bytes();
  }
  return bytes;
}

int64_t StateLayout::Capacity(DeviceId device, int64_t room) const {
  const BlockSizes sizes(groups(), device);
  if (groups().empty() || room < sizes.largest) return 0;
  const int64_t filled = ((room - sizes.largest) / sizes.unit + 1) * sizes.unit;
  // Devices round a block up in their own ways, so it goes by the group that this one suits least.
  auto capacity = static_cast<__int128>(kSaturated);
  for (const StateGroup& group : groups()) {
    const BlockShape& shape = group.shape;
    capacity =
        std::min(capacity, static_cast<__int128>(filled) * shape.block_charge() / shape.block_charge(device));
  }
  return static_cast<int64_t>(capacity);
}

int64_t StateLayout::RoomFor(int64_t bytes) const {
  if (bytes <= 0) return 0;
  const BlockSizes sizes(groups(), home());
  return RoundUp(bytes, sizes.unit) + sizes.largest - sizes.unit;
}

}  // namespace ballast
