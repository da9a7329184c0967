#include "core/gguf/gguf_source.h"

#include <utility>

#include "core/gguf/placement.h"
#include "core/gguf/translation.h"

namespace ballast {
namespace {

// A bound on a translation and on one copy of any of its parts. They have at most a few lists, each with an
// item for a layer or for one of RoPE's frequencies.
constexpr int64_t kTranslationBytes = 256 * kKiB;

}  // namespace

GgufSource::GgufSource(const Path& path, WatchedFiles& watched, MemoryManager& memory)
    : file_(GgufFile::Open(path, memory)),
      memory_(memory),
      charge_(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, kTranslationBytes)),
      translation_(std::make_unique<const Translation>(file_)) {
  for (const auto& shard : file_.checkpoint.files) watched.Watch(shard->path());
}

GgufSource::~GgufSource() = default;

bool GgufSource::Has(std::string_view part) {
  return part == kConfigFile || translation_->parts.contains(part);
}

JsonValue GgufSource::ReadJson(std::string_view part) {
  if (!Has(part)) FailFile("{} has nothing in the place of {}", file_.path().native(), part);
  nlohmann::json value = part == kConfigFile ? translation_->config : translation_->parts.find(part)->second;
  return {std::move(value), Format("{}, read as {}", file_.path().native(), part), {}};
}

std::string GgufSource::ReadText(std::string_view part, int64_t most) {
  return ReadJson(part).String().substr(0, most);
}

Checkpoint GgufSource::ReadCheckpoint() {
  const Checkpoint& own = file_.checkpoint;
  return {.charge = memory_.Reserve(Purpose::kMetadata, Lifetime::kModel, own.charge.bytes()),
          .tensors = own.tensors,
          .files = own.files};
}

Checkpoint GgufSource::PlaceWeights(const Network& network) const {
  Checkpoint placed = TensorPlacement::Of(*translation_, network, memory_);
  placed.parsing_bytes = charge_.bytes() + file_.metadata.charged_bytes() + file_.checkpoint.charge.bytes() +
                         GgufCursor::kBufferBytes;
  return placed;
}

}  // namespace ballast
