#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/catalog/derived_files.h"
#include "core/catalog/model_description.h"
#include "core/catalog/runnable.h"
#include "core/catalog/step_costs.h"
#include "core/formats/model_folder.h"
#include "core/state/activation_cache.h"
#include "core/state/cache_stats.h"
#include "core/text/tokenizer.h"
#include "core/weights/adapter_weights.h"
#include "core/weights/weight_store.h"

namespace ballast {

// An open model: its folder read and validated, ready to run. Opening reads no large weight unless the
// options say that it stays, or it is TorchScript.
//
// An adapter is opened like any model, but cannot run alone. Each request for it gets a third Model, which is
// its base under the adapter's name. So does each request for a model with an adapter in its own folder.
class Model {
 public:
  struct Services {
    MemoryManager& memory;
    Pager& pager;
    TokenizerPool& tokenizers;
    Gpus& gpus;
    DerivedFiles& derived;
  };
  // Hands a program to LibTorch.
  using Binder =
      std::function<std::unique_ptr<Runnable>(const ModelDescription&, WeightStore&, MemoryManager&)>;

  Model(std::string name, ModelFolder folder, std::shared_ptr<ModelDescription> description,
        const Services& services);
  // Throws kFailedPrecondition if the adapter does not suit the base.
  Model(std::shared_ptr<Model> base, std::shared_ptr<Model> adapter);

  // Finishes opening it, on the scheduler's thread, which alone may use LibTorch and a GPU's memory.
  void Attach(MemoryManager& memory, const Binder& bind);

  DeviceId device() const { return weights_->gpu() == nullptr ? kHost : weights_->gpu()->id(); }
  std::string device_name() const {
    return weights_->gpu() == nullptr ? "cpu" : weights_->gpu()->traits().name;
  }

  const std::string& name() const { return name_; }
  const ModelFolder& folder() const { return folder_; }
  const ModelDescription& description() const { return *description_; }
  ModelKind kind() const { return description_->kind(); }
  const ModelOptions& options() const { return description_->options; }
  // Whether text that is too long is cut, for a request that does not say.
  bool truncates() const { return options().truncate || (adapter_ && adapter_->options().truncate); }
  // A base and the models that are it under an adapter have the same.
  WeightStore& weights() { return *weights_; }
  const WeightStore& weights() const { return *weights_; }

  // A generator's or an encoder's.
  const Network& network() const { return description_->network(); }
  const GenerationDefaults& defaults() const { return conventions().defaults; }
  const SentencePooling& pooling() const { return conventions().pooling; }
  const Scoring& scoring() const { return conventions().scoring; }
  const ChatFormat& chat() const { return conventions().chat; }
  // Null if the folder has none.
  const Tokenizer* tokenizer() const { return tokenizer_.get(); }
  // Why it has none, if a hub cache may have left it out.
  const std::string& tokenizer_problem() const { return conventions().tokenizer_problem; }
  int64_t context() const { return description_->context(); }
  const StateLayout& layout() const { return layout_; }

  // These are null unless it is a base under an adapter.
  const Model* base() const { return base_.get(); }
  const Model* adapter() const { return adapter_.get(); }
  BoundAdapter* bound_adapter() { return bound_ ? &*bound_ : nullptr; }

  // Null unless its folder holds an adapter beside its weights.
  const std::shared_ptr<Model>& embedded_adapter() const { return embedded_; }

  // Says that no more steps are planned.
  void Rest();

  // A generator's, for the scheduler's thread. A base shares them with its adapters.
  StepCosts& step_costs() { return base_ ? base_->step_costs_ : step_costs_; }

  // A program's.
  Runnable& runnable() const { return *runnable_; }

  // Its name, and all that its answers depend on: the same whenever it is opened from the same files.
  const CacheOwner& identity() const { return identity_; }
  // What each cache key starts from, so that a caller finds only what it left itself, with these weights.
  Digest CacheRoot(std::string_view owner) const { return identity().weights.With(owner); }

  // Some of its weights never leave, so it is not closed to make room.
  bool stays() const { return options().pinned || !options().resident.empty(); }
  // What it commits while open, apart from weights that stay.
  int64_t held_bytes(DeviceId on) const;
  // The part of that on the host which is weights that leave only when it closes.
  int64_t unpaged_bytes() const { return runnable_ ? runnable_->held_bytes() : 0; }

  // True once any file that it was read from, or looked for, is different.
  bool Stale() const;

 private:
  // The model whose tokenizer, template and settings it goes by: its adapter, if that brings any.
  const Model& convention_owner() const;
  const Conventions& conventions() const { return convention_owner().description_->conventions(); }
  // Throws unless `bytes` that never leave, of which `taken` are committed, leave others room to run.
  void RequireRoomToStay(MemoryManager& memory, int64_t bytes, int64_t taken) const;
  void LoadStayingWeights(MemoryManager& memory);

  std::shared_ptr<Model> base_;
  std::shared_ptr<Model> adapter_;
  std::shared_ptr<Model> embedded_;
  std::optional<BoundAdapter> bound_;
  std::vector<AdapterFactors> factors_;  // An adapter's.
  std::string name_;
  ModelFolder folder_;
  DerivedFiles::Use derived_;
  std::shared_ptr<ModelDescription> description_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::shared_ptr<WeightStore> weights_;
  StateLayout layout_;
  std::unique_ptr<Runnable> runnable_;
  CacheOwner identity_;
  StepCosts step_costs_;
};

}  // namespace ballast
