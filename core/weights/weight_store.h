#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/base/error.h"
#include "core/weights/adapter_mirror.h"
#include "core/weights/device_weights.h"
#include "core/weights/expert_cache.h"
#include "core/weights/gpus.h"
#include "core/weights/paged_weights.h"
#include "core/weights/plane_buffer.h"
#include "core/weights/small_weights.h"
#include "core/weights/weight_layout.h"
#include "core/weights/weight_slice.h"

namespace ballast {

class DeviceExperts;
class HostExperts;

struct PassOptions {
  // Another pass follows right after, which earns the model a larger share.
  bool looping = false;
  // It ends before the layout's `head`, which is then not uploaded.
  bool skips_head = false;
  // It may not follow the layout's order, as in training's backward pass. A GPU then uploads each weight only
  // once it is asked for.
  bool any_order = false;
};

// How a matrix's file orders its inputs and its outputs.
struct ProductOrders {
  Reordering inputs;
  Reordering outputs;
};

// Throws kCancelled if there is an `abandoned`, and it says true.
inline void StopIfAbandoned(const std::function<bool()>& abandoned) {
  if (abandoned && abandoned()) throw CancelledError();
}

// One open model's weights, whether it is a network, a program or an adapter, and wherever it runs. Large
// ones are seen only a slice at a time, within a pass:
//
//   const WeightStore::Pass pass = store.Begin({.looping = true});
//   store.ForEachSlice(id, [&](const WeightSlice& slice) { ... });
//   store.Verify();
//
// One thread uses it at a time, and on a GPU that is the one that drives the GPU.
class WeightStore {
 public:
  // Spans one reading of the weights. When it ends, nothing is being read ahead and the GPU is idle.
  class Pass {
   public:
    Pass(WeightStore& store, const PassOptions& options);

   private:
    std::optional<PagedWeights::Pass> on_host_;
    std::optional<DeviceWeights::Pass> on_gpu_;
  };

  // A whole weight, which is in place for as long as `pin` lives, or on a GPU until the pass ends.
  struct Held {
    std::byte* data = nullptr;
    std::unique_ptr<const PagedWeights::Pin> pin;
  };

  // For each of some weights, the slices that ForEachSlice() would visit, all in place while this lives.
  struct Borrowed {
    std::vector<std::vector<WeightSlice>> slices;
    std::unique_ptr<const PagedWeights::Loan> loan;
  };

  // Copies the small weights, and reads no large one. `gpu` is null for the CPU.
  WeightStore(WeightLayout layout, MemoryManager& memory, Pager& pager, std::shared_ptr<Gpu> gpu);
  WeightStore(const WeightStore&) = delete;
  WeightStore& operator=(const WeightStore&) = delete;
  ~WeightStore();

  const std::string& name() const { return layout_.model; }
  const WeightLayout& layout() const { return layout_; }

  // Takes its place on its GPU, which it does not touch before.
  void AttachToGpu();
  // An adapter's copy on the GPU of its `base`, or null if that runs on the CPU. For the scheduler's thread.
  std::shared_ptr<AdapterMirror> MirrorBeside(const WeightStore& base);
  // Null for the CPU.
  Accelerator* gpu() const { return gpu_ ? gpu_->device.get() : nullptr; }
  DType gpu_dtype() const { return layout_.gpu_dtype; }
  DType matrix_dtype() const { return layout_.matrix_dtype; }

  // Settles how much of the model stays in memory, and starts to bring the rest to its GPU.
  [[nodiscard]] Pass Begin(const PassOptions& options) { return {*this, options}; }

  const Matrix& MatrixOf(WeightId id) const { return layout_.weights[id].matrix; }
  // Whether the lines of its matrix are inputs. A quantized one lies as its encoding says, whatever it was
  // made from.
  bool InputMajor(const LinearSpec& linear) const {
    const Encoding& encoding = *MatrixOf(linear.weight).encoding;
    return encoding.plain() != nullptr ? linear.input_major : encoding.input_major;
  }
  // Slices come as they are stored, so whoever multiplies by them follows these.
  ProductOrders OrdersOf(const LinearSpec& linear) const {
    const Matrix& matrix = MatrixOf(linear.weight);
    if (InputMajor(linear)) return {.inputs = matrix.line_order, .outputs = matrix.column_order};
    return {.inputs = matrix.column_order, .outputs = matrix.line_order};
  }

  // Visits its slices in order, each in memory only during its visit. Throws kCancelled before the first
  // slice at which `abandoned`, if there is one, says true.
  void ForEachSlice(WeightId id, const SliceVisitor& visit, const std::function<bool()>& abandoned = {});
  // Within a pass on a GPU: whether all its slices are there already, so that each outlasts its visit.
  bool rests_on_gpu() const { return on_gpu_->pass() != nullptr && gpu_->pager.uploader().idle(); }
  // Nothing unless they are all in memory, on the host. No commitment is needed, since whoever needs that
  // memory waits for it. So only compute while it lives: charge nothing, wait for nobody, and be brief.
  std::optional<Borrowed> Borrow(std::span<const WeightId> ids);
  // Says that these are read next, in this order. The host starts on them at once, and reads them ahead in
  // place of whatever follows in the layout. It changes no result. A GPU's uploads keep to the order of their
  // pass.
  void Want(std::span<const WeightId> ids);
  // Nothing if it has no one place that lasts, and must be copied out of its slices. The pager's window
  // covers only one slice, so the caller commits for a weight that is held.
  std::optional<Held> Hold(WeightId id);

  // Says where a layer's tokens go, and starts to bring the absent experts. `up` is the first of its two
  // stacks, and the rest is as ExpertCache::Route() takes it.
  std::unique_ptr<RoutedExperts> Route(WeightId up, std::span<const int32_t> chosen, int64_t per_token,
                                       std::span<const int32_t> experts) {
    return own_experts()->Route(places_[up].first, chosen, per_token, experts);
  }
  int64_t LayerOfExperts(WeightId up) const { return layout_.mixtures[places_[up].first].layer; }
  // Whether it is a mixture that does not have all its experts on its device.
  bool lacks_experts() const { return own_experts() != nullptr && !own_experts()->whole(); }

  // A kVector on the host. Null for kNoWeight.
  const float* Vector(WeightId id) const {
    return id == kNoWeight ? nullptr : reinterpret_cast<const float*>(small_.OnHost(id));
  }
  // A kVector or a kCopiedToDevice, on the GPU.
  WeightSlice SmallOnGpu(WeightId id) const;
  // A line of a table, as f32 and times its `row_scale`. Neither of these needs a pass.
  void ReadRow(WeightId table, int64_t row, float* out);
  void ReadStoredRow(WeightId table, int64_t row, std::byte* out);

  // Throws kFailedPrecondition if anything read so far may be wrong, because a file has changed.
  void Verify() const;
  // False if a file has changed under its mapping.
  bool Intact() const { return paged_->Intact(); }

  // What the weights that stay take on the model's device, and loading them under a commitment of that much.
  int64_t staying_bytes() const;
  void LoadStaying(Commitment commitment);
  // Loads as much as would stay after a pass, ahead of the first.
  void LoadShare();
  // Says that it drafts for another model until it rests, which keeps its weights in RAM before that one's.
  void BeginDrafting() { paged_->BeginDrafting(); }
  // Says that no more passes are planned.
  void Rest();
  // Evicts all that can be.
  void Release();
  // What a step on its GPU holds throughout.
  [[nodiscard]] DevicePager::Step DriveGpu() { return DevicePager::Step(gpu_->pager); }
  // Answers a step that has failed with kDeviceFull.
  void ShedGpu() { gpu_->Shed(); }
  // Answers one that has failed otherwise. Throws kUnavailable if that has ended the GPU.
  void RequireLiveGpu();

  // In RAM and on a GPU together.
  int64_t ResidentBytes() const;
  // What the small weights take on the host.
  int64_t copied_bytes() const { return small_.bytes(); }
  // Those, the buffer for planes and the windows for experts, on the host and on the GPU.
  int64_t held_bytes() const;
  int64_t gpu_held_bytes() const { return on_gpu_ ? on_gpu_->held_bytes() : 0; }
  std::vector<LayerResidency> LocateLayers() const;

 private:
  enum class Tier : uint8_t { kFile, kCopy, kPages, kGpu, kExperts };

  // A weight's ranges are consecutive extents of `paged_`, each after those of its planes, or matrices of
  // `on_gpu_`, from `first`. For a stack of experts, that is its layer's place among the mixtures.
  struct Place {
    Tier tier = Tier::kFile;
    size_t first = 0;
  };

  // Those on the model's device, or null.
  ExpertCache* own_experts() const;
  Tier TierOf(const WeightEntry& weight) const;
  void VisitOnHost(WeightId id, const SliceVisitor& visit, const std::function<bool()>& abandoned);
  std::vector<WeightSlice> SlicesInPlace(WeightId id) const;
  void VisitOnGpu(WeightId id, const SliceVisitor& visit, const std::function<bool()>& abandoned);
  void Locate(WeightId id, LayerResidency& sum) const;

  const WeightLayout layout_;
  const std::shared_ptr<Gpu> gpu_;
  const SmallWeights small_;
  PlaneBuffer planes_;
  std::vector<Place> places_;
  Commitment staying_commitment_;
  std::unique_ptr<HostExperts> host_experts_;
  std::unique_ptr<PagedWeights> paged_;
  std::unique_ptr<DeviceExperts> gpu_experts_;
  std::unique_ptr<DeviceWeights> on_gpu_;
  std::shared_ptr<AdapterMirror> mirror_;
};

}  // namespace ballast
