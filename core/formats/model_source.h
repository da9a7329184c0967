#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/error.h"
#include "core/formats/json_value.h"
#include "core/formats/model_files.h"
#include "core/formats/safetensors.h"

namespace ballast {

struct GgufFile;

// When a part that a source lacks may not be taken to be absent.
enum class Doubt : uint8_t {
  kUnlessKnownAbsent,
  kIfKnownToExist,
};

// Where a model's configuration, tensors, tokenizer and template come from. Its parts are named as the files
// of a transformers folder are, in model_files.h, whatever really holds them. Every part that is asked about
// is watched from then on, whether it is there or not. Readers throw kFailedPrecondition.
class ModelSource {
 public:
  virtual ~ModelSource() = default;

  // Sources at the same location are the same source.
  virtual const Path& location() const = 0;
  // What messages call a part. A tokenizer's parts are too large to be read whole, and are streamed from
  // there.
  virtual Path PathOf(std::string_view part) const = 0;

  virtual bool Has(std::string_view part) = 0;
  // Why a part that it lacks may yet exist, as in a download of only some files; empty if there is no doubt.
  virtual std::string DoubtAbout(std::string_view part, Doubt doubt) = 0;

  virtual JsonValue ReadJson(std::string_view part) = 0;
  // No more than its first `most` bytes.
  virtual std::string ReadText(std::string_view part, int64_t most) = 0;

  // Whether it has both a configuration and tensors.
  virtual bool HasCheckpoint() = 0;
  // Reads where each tensor lies, and none of their values.
  virtual Checkpoint ReadCheckpoint() = 0;

  // Null unless it is a GGUF file, whose tokenizer, templates and generation defaults are in no part.
  virtual const GgufFile* gguf() const { return nullptr; }

  // An empty value if it has no such part.
  JsonValue ReadJsonIfThere(std::string_view part) { return Has(part) ? ReadJson(part) : JsonValue(); }

  void RequireNoDoubt(std::string_view part, Doubt doubt = Doubt::kUnlessKnownAbsent) {
    if (const std::string reason = DoubtAbout(part, doubt); !reason.empty()) FailFile("{}", reason);
  }
};

}  // namespace ballast
