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
  for (const auto& file : checkpoint.files) {
    sources_.emplace_back(file->path(), file->identity());
    charge_.Grow(CeilDiv(file->size(), kPageBytes) * kBytesPerPage);
  }
  weights_ =
      std::make_unique<ModelWeights>(name_, plan_, checkpoint, options_, services.memory, services.pager);
  if (options_.dtype && options_.dtype != weights_->dtype()) {
    FailArgument("option 'dtype': the checkpoint is {}, and converting it is not supported",
                 NameOf(weights_->dtype()));
  }
  if (Watch(path / "tokenizer.json")) tokenizer_ = services.tokenizers.Open(path / "tokenizer.json");
  if (stays()) LoadStayingWeights(services.memory);
  weights_->Verify();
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
  const int64_t bytes = weights_->paged().staying_bytes();
  const DeviceMemory now = memory.Snapshot();
  const int64_t room =
      now.budget.bytes - now.committed_for(Tenure::kStanding) - held_bytes() - kLeastWorkingBytes;
  if (bytes > room) {
    memory.Refuse(false,
                  Format("keeping the {} weights of {} in memory", options_.pinned ? "pinned" : "resident",
                         Quoted(name_)),
                  bytes, room, "let them stream, or ");
  }
  weights_->paged().LoadStaying(memory.Commit(Tenure::kStanding, bytes));
}

KvLayout Model::state_layout() const {
  return {plan_.kv_heads, plan_.head_size, options_.state_dtype.value_or(weights_->dtype())};
}

int64_t Model::held_bytes() const {
  return charge_.bytes() + weights_->copied_bytes() + (tokenizer_ ? tokenizer_->bytes() : 0);
}

bool Model::Stale() const {
  return !weights_->paged().Intact() || std::ranges::any_of(sources_, [](const auto& source) {
    return IdentifyFile(source.first) != source.second;
  });
}

}  // namespace ballast
