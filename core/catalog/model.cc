#include "core/catalog/model.h"

#include "core/base/error.h"
#include "core/catalog/weight_layouts.h"
#include "core/memory/allowances.h"

namespace ballast {

Model::Model(std::string name, ModelFolder folder, std::shared_ptr<ModelDescription> description,
             const Services& services)
    : name_(std::move(name)), folder_(std::move(folder)), description_(std::move(description)) {
  // This comes before the derived file is watched, since that may be written again with the same content.
  identity_.weights = description_->watched().Fingerprint();
  std::shared_ptr<Gpu> gpu = description_->adapter() != nullptr
                                 ? nullptr
                                 : services.gpus.Place(options().device, description_->weight_bytes);
  derived_ = services.derived.Provide(name_, *description_);
  WeightLayout layout = LayOutWeights(name_, *description_, gpu != nullptr);
  weights_ =
      std::make_unique<WeightStore>(std::move(layout), services.memory, services.pager, std::move(gpu));
  if (const Adapter* adapter = description_->adapter()) factors_ = FactorsOf(*adapter);
  layout_ = description_->layout(device() == kHost ? StateLayout::Form::kCpu : StateLayout::Form::kGpu,
                                 weights_->gpu());
  description_->DropCheckpoint();
  if (const std::optional<TokenizerSource>& tokenizer = description_->conventions().tokenizer)
    tokenizer_ = services.tokenizers.Open(*tokenizer);
  if (const std::shared_ptr<ModelDescription>& embedded = description_->as_network().embedded)
    embedded_ = std::make_shared<Model>(name_, folder_, embedded, services);
  if (stays() && device() == kHost) LoadStayingWeights(services.memory);
  weights_->Verify();
  identity_.name = CacheOwner::NameOf(name_);
  identity_.weights = identity_.weights.With(name_)
                          .With(description_->dtype_name)
                          .WithNumbers(description_->kv_dtype(), device(), options().dtype.has_value(),
                                       description_->matrix_dtype());
}

Model::Model(std::shared_ptr<Model> base, std::shared_ptr<Model> adapter)
    : base_(std::move(base)),
      adapter_(std::move(adapter)),
      name_(adapter_->name_),
      folder_(adapter_->folder_),
      description_(base_->description_),
      tokenizer_(convention_owner().tokenizer_),
      weights_(base_->weights_),
      layout_(base_->layout_),
      identity_(adapter_->identity_) {
  bound_.emplace(adapter_->weights(), adapter_->factors_,
                 adapter_->description().adapter()->Bind(network(), base_->name_),
                 adapter_->weights().MirrorBeside(*weights_));
  if (adapter_ == base_->embedded_) {
    identity_ = base_->identity_;  // Its sources include the adapter's.
  } else {
    identity_.weights = identity_.weights.With(base_->identity_.weights.Hex());
  }
}

const Model& Model::convention_owner() const {
  if (!adapter_) return *this;
  return adapter_->description_->as_adapter()->conventions ? *adapter_ : *base_;
}

void Model::Rest() {
  weights_->Rest();
  if (adapter_) adapter_->weights_->Rest();
}

void Model::Attach(MemoryManager& memory, const Binder& bind) {
  if (device() != kHost) {
    weights_->AttachToGpu();
    if (stays()) LoadStayingWeights(memory);
  }
  if (kind() == ModelKind::kProgram) runnable_ = bind(*description_, *weights_, memory);
  weights_->Verify();
}

void Model::RequireRoomToStay(MemoryManager& memory, int64_t bytes, int64_t taken) const {
  const DeviceMemory now = memory.Snapshot(device());
  const int64_t room = now.budget.bytes - now.committed_for(Lifetime::kStanding) + taken -
                       held_bytes(device()) - WorkingBytes(device(), now.budget.bytes);
  if (bytes <= room) return;
  const std::string_view which = options().pinned ? "pinned" : "resident";
  memory.Refuse(false, Format("keeping the {} weights of {} in memory", which, Quoted(name_)), bytes, room,
                "let them stream, or ", device());
}

void Model::LoadStayingWeights(MemoryManager& memory) {
  const int64_t bytes = weights_->staying_bytes();
  RequireRoomToStay(memory, bytes, 0);
  Commitment commitment = memory.Commit(Lifetime::kStanding, bytes, device());
  RequireRoomToStay(memory, bytes, bytes);  // Another model may have been pinned meanwhile.
  weights_->LoadStaying(std::move(commitment));
}

int64_t Model::held_bytes(DeviceId on) const {
  if (base_) return base_->held_bytes(on) + (adapter_ == base_->embedded_ ? 0 : adapter_->held_bytes(on));
  if (on == kDisk) return derived_ ? description_->files.back()->size() : 0;
  if (on != kHost) return on == device() ? weights_->gpu_held_bytes() : 0;
  return description_->bytes() + weights_->held_bytes() + unpaged_bytes() +
         (tokenizer_ ? tokenizer_->bytes() : 0) + (embedded_ ? embedded_->held_bytes(on) : 0);
}

bool Model::Stale() const {
  if (embedded_ && embedded_->Stale()) return true;
  return !weights_->Intact() || description_->watched().Changed();
}

}  // namespace ballast
