#include "core/schedule/model.h"

#include <algorithm>

#include "core/base/error.h"

namespace ballast {
namespace {

// Bounds on the heap that an open model takes.
constexpr int64_t kBytesPerModel = 16 * kKiB;
constexpr int64_t kBytesPerWeight = 384;
constexpr int64_t kBytesPerPage = 256;

}  // namespace

Model::Model(std::string name, ModelFolder folder, const Settings& overrides, const Services& services)
    : charge_(services.memory.Reserve(Purpose::kMetadata, Tenure::kModel, kBytesPerModel)),
      name_(std::move(name)),
      folder_(std::move(folder)) {
  const Path& path = folder_.path;
  Watch(path / kOptionsFile);
  options_ = ModelOptions::Read(path, overrides);
  ReadDescription(services.memory);

  Watch(path / "model.safetensors");
  Watch(path / "model.safetensors.index.json");
  const Checkpoint checkpoint = Checkpoint::Open(path, services.memory);
  int64_t file_bytes = 0;
  for (const auto& file : checkpoint.files) {
    file_bytes += file->size();
    sources_.emplace_back(file->path(), file->identity());
    charge_.Grow(CeilDiv(file->size(), kPageBytes) * kBytesPerPage);
  }
  weights_ = std::make_unique<ModelWeights>(name_, plan_, checkpoint, options_, services.memory,
                                            services.pager, services.gpus.Place(options_.device, file_bytes));
  if (options_.dtype && options_.dtype != weights_->dtype()) {
    FailArgument("option 'dtype': the checkpoint is {}, and converting it is not supported",
                 NameOf(weights_->dtype()));
  }
  if (Watch(path / "tokenizer.json")) tokenizer_ = services.tokenizers.Open(path / "tokenizer.json");
  if (stays() && device() == kHost) LoadStayingWeights(services.memory);
  weights_->Verify();
  identity_ = Identify();
}

void Model::Attach(MemoryManager& memory) {
  if (device() == kHost) return;
  weights_->Attach(name_, plan_, options_.offload);
  if (stays()) LoadStayingWeights(memory);
  weights_->Verify();
}

CacheOwner Model::Identify() const {
  CacheOwner owner{.name = CacheOwner::NameOf(name_)};
  owner.weights = owner.name.WithNumbers(state_layout().dtype, device());
  for (const auto& [path, file] : sources_) {
    if (file && path.filename() != kOptionsFile)
      owner.weights = owner.weights.WithNumbers(file->device, file->inode, file->size, file->modified_ns);
  }
  return owner;
}

bool Model::Watch(const Path& path) {
  return sources_.emplace_back(path, IdentifyFile(path)).second.has_value();
}

void Model::ReadDescription(MemoryManager& memory) {
  const Path& path = folder_.path;
  if (!Watch(path / "config.json")) {
    FailFile("{} is missing; a model is a folder as transformers saves it", (path / "config.json").native());
  }
  const JsonValue config = JsonValue::Read(path / "config.json", memory);
  plan_ = Plan::Describe(config);
  charge_.Grow(std::ssize(plan_.weights) * kBytesPerWeight);
  if (context() > plan_.context) {
    FailArgument("option 'max_context': {} is past the model's own context of {} tokens", context(),
                 plan_.context);
  }
  if (plan_.recurrent() && options_.state_dtype.value_or(DType::kF32) != DType::kF32) {
    FailArgument("option 'state_dtype': the state of a recurrent model is always f32");
  }
  if (plan_.generates()) {
    const Path generation = path / "generation_config.json";
    defaults_ = GenerationDefaults::Read(
        config, Watch(generation) ? JsonValue::Read(generation, memory) : JsonValue());
  } else {
    pooling_ =
        SentencePooling::Read(path, context(), memory, [this](const Path& file) { return Watch(file); });
  }
}

void Model::LoadStayingWeights(MemoryManager& memory) {
  const int64_t bytes = weights_->staying_bytes();
  const auto require_room = [&](int64_t taken) {
    const DeviceMemory now = memory.Snapshot(device());
    const int64_t room = now.budget.bytes - now.committed_for(Tenure::kStanding) + taken -
                         held_bytes(device()) - kLeastWorkingBytes;
    if (bytes <= room) return;
    memory.Refuse(false,
                  Format("keeping the {} weights of {} in memory", options_.pinned ? "pinned" : "resident",
                         Quoted(name_)),
                  bytes, room, "let them stream, or ", device());
  };
  require_room(0);
  Commitment commitment = memory.Commit(Tenure::kStanding, bytes, device());
  require_room(bytes);  // Another model may have been pinned meanwhile.
  weights_->LoadStaying(std::move(commitment));
}

KvLayout Model::state_layout() const {
  return {plan_.kv_heads, plan_.head_size,
          options_.state_dtype.value_or(plan_.recurrent() ? DType::kF32 : weights_->dtype())};
}

StateShape Model::state_shape() const {
  const int64_t attention_bytes =
      device() == kHost ? state_layout().block_bytes() : state_layout().gpu_block_bytes();
  return {.layers = std::ssize(plan_.blocks),
          .slab_bytes = plan_.recurrent() ? 4 * plan_.scan.state_floats() : attention_bytes,
          .window = plan_.WidestWindow(),
          .recurrent = plan_.recurrent(),
          .gpu = weights_->gpu()};
}

int64_t Model::held_bytes(DeviceId on) const {
  if (on != kHost) return on == device() ? weights_->gpu_held_bytes() : 0;
  return charge_.bytes() + weights_->copied_bytes() + (tokenizer_ ? tokenizer_->bytes() : 0);
}

std::vector<LayerResidency> Model::LocateLayers() const {
  std::vector<LayerResidency> layers;
  const auto add = [&](std::initializer_list<LinearSpec> linears) {
    LayerResidency& layer = layers.emplace_back();
    for (const LinearSpec& linear : linears) {
      if (linear.weight != kNoWeight)
        weights_->Locate(linear.weight, plan_.weights[linear.weight].shape[0], layer);
    }
  };
  for (const BlockSpec& block : plan_.blocks) {
    const MixerSpec& mixer = block.mixer;
    add({block.query, block.key, block.value, block.query_key_value, block.attention_output, block.gate,
         block.up, block.down, mixer.input, mixer.selection, mixer.step, mixer.output});
  }
  if (plan_.generates()) add({plan_.head});
  return layers;
}

bool Model::Stale() const {
  return !weights_->paged().Intact() || std::ranges::any_of(sources_, [](const auto& source) {
    return IdentifyFile(source.first) != source.second;
  });
}

}  // namespace ballast
