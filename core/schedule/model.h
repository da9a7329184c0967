#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/cache/activation_cache.h"
#include "core/formats/model_folder.h"
#include "core/formats/model_options.h"
#include "core/plan/generation_defaults.h"
#include "core/plan/plan.h"
#include "core/plan/sentence_pooling.h"
#include "core/schedule/model_weights.h"
#include "core/text/tokenizer.h"

namespace ballast {

// What is left for any request once models have taken what never leaves.
inline constexpr int64_t kLeastWorkingBytes = 16 * kMiB;

// An open model: its folder read and validated, ready to run. Opening reads no large weight unless the
// options say that it stays.
class Model {
 public:
  struct Services {
    MemoryManager& memory;
    Pager& pager;
    TokenizerPool& tokenizers;
    Gpus& gpus;
  };

  Model(std::string name, ModelFolder folder, const Settings& overrides, const Services& services);

  // Finishes opening it, on the scheduler's thread, which alone may use a GPU's memory.
  void Attach(MemoryManager& memory);

  DeviceId device() const { return weights_->gpu() == nullptr ? kHost : weights_->gpu()->id(); }
  std::string device_name() const {
    return weights_->gpu() == nullptr ? "cpu" : weights_->gpu()->traits().name;
  }
  const std::string& name() const { return name_; }
  const ModelFolder& folder() const { return folder_; }
  const ModelOptions& options() const { return options_; }
  const Plan& plan() const { return plan_; }
  const GenerationDefaults& defaults() const { return defaults_; }
  const SentencePooling& pooling() const { return pooling_; }
  ModelWeights& weights() { return *weights_; }
  const ModelWeights& weights() const { return *weights_; }

  // Null if the folder has none.
  const Tokenizer* tokenizer() const { return tokenizer_.get(); }

  // The longest sequence, in tokens.
  int64_t context() const { return options_.max_context.value_or(plan_.context); }
  KvLayout state_layout() const;
  StateShape state_shape() const;
  // Its name, and all that its answers depend on: the same whenever it is opened from the same files.
  const CacheOwner& identity() const { return identity_; }

  // Some of its weights never leave, so it is not closed to make room.
  bool stays() const { return options_.pinned || !options_.resident.empty(); }

  // What it commits while open, apart from weights that stay.
  int64_t held_bytes(DeviceId on) const;

  std::vector<LayerResidency> LocateLayers() const;
  // True once any file that it was read from, or looked for, is different.
  bool Stale() const;

 private:
  // Notes the file as it is now, before it is read.
  bool Watch(const Path& path);
  void ReadDescription(MemoryManager& memory);
  void LoadStayingWeights(MemoryManager& memory);
  CacheOwner Identify() const;

  Reservation charge_;
  std::string name_;
  ModelFolder folder_;
  std::vector<std::pair<Path, std::optional<FileIdentity>>> sources_;
  ModelOptions options_;
  Plan plan_;
  GenerationDefaults defaults_;
  SentencePooling pooling_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::unique_ptr<ModelWeights> weights_;
  CacheOwner identity_;
};

}  // namespace ballast
