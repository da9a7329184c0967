#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/base/kv_type.h"
#include "core/kernels/kv_layout.h"
#include "core/state/block_shape.h"
#include "core/state/state_spec.h"

namespace ballast {

// The layers that have equal specs, and so can share blocks. A KV cache has a block for each kBlockTokens
// tokens. A recurrent state is one block.
struct StateGroup {
  bool recurrent() const { return std::holds_alternative<RecurrentSpec>(spec); }

  // A sequence of `tokens` has had this many blocks, and no later token reads those before the first.
  int64_t EndBlock(int64_t tokens) const;
  int64_t FirstBlock(int64_t tokens) const;
  // The most blocks that a sequence holds on its way to `tokens`, in steps of up to `step_tokens`.
  int64_t PeakBlocks(int64_t tokens, int64_t step_tokens) const;
  // How many spilled slabs a step reads at a time.
  int64_t staged_slabs() const;

  StateSpec spec;
  BlockShape shape;
};

// How a model's state is divided into groups, and what it takes. Copies are cheap, and may outlive the model.
class StateLayout {
 public:
  // Where a layer's state is: its group, and its slab in each of that group's blocks.
  struct Slot {
    size_t group = 0;
    int64_t slab = 0;
  };

  // A GPU arranges keys and values in its own way.
  enum class Form : uint8_t { kCpu, kGpu };

  StateLayout() : StateLayout({}, KvType::kF32) {}
  // There is a spec for each layer. `gpu` may be null whatever the form, for an estimate.
  StateLayout(std::span<const StateSpec> specs, KvType kv_dtype, Form form = Form::kCpu,
              Accelerator* gpu = nullptr);

  std::span<const StateGroup> groups() const { return parts_->groups; }
  // Only for a layer that has state.
  Slot SlotOf(int64_t layer) const { return parts_->slots[layer]; }
  const StateGroup& GroupOf(int64_t layer) const { return groups()[SlotOf(layer).group]; }
  KvType kv_dtype() const { return parts_->kv_dtype; }
  DeviceId home() const { return parts_->home; }

  // What each token adds to the KV caches until their windows are full, and the recurrent state's size.
  int64_t bytes_per_token() const;
  int64_t bytes_per_sequence() const;
  // The buffer that a step reads spilled slabs into.
  int64_t staging_bytes() const;

  // The most that a sequence is charged on its way to `tokens`, in steps of up to `step_tokens`: for its
  // blocks, at home, and for its tables of them, on the heap.
  int64_t PeakBytes(int64_t tokens, int64_t step_tokens) const;
  int64_t BookkeepingBytes(int64_t tokens, int64_t step_tokens) const;

  // How much state, counted as PeakBytes() does, is sure to fit in `room` on a device. That is less than the
  // room, since blocks go in whole.
  int64_t Capacity(DeviceId device, int64_t room) const;
  // The least room at home that has such a capacity.
  int64_t RoomFor(int64_t bytes) const;

 private:
  struct Parts {
    std::vector<StateGroup> groups;
    std::vector<Slot> slots;
    KvType kv_dtype;
    DeviceId home;
  };

  std::shared_ptr<const Parts> parts_;
};

}  // namespace ballast
