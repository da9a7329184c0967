#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/cache/state_shape.h"
#include "core/chat/chat_format.h"
#include "core/formats/model_options.h"
#include "core/formats/safetensors.h"
#include "core/formats/script_archive.h"
#include "core/plan/adapter.h"
#include "core/plan/conversion.h"
#include "core/plan/generation_defaults.h"
#include "core/plan/model_kind.h"
#include "core/plan/plan.h"
#include "core/plan/scoring.h"
#include "core/plan/sentence_pooling.h"
#include "core/program/program.h"

namespace ballast {

// All that a model's configuration and headers say, validated, with no weight read. A model is opened from
// it, and the estimator sums it.
class Blueprint {
 public:
  using Source = std::pair<Path, std::optional<FileIdentity>>;

  // `path` is a folder, or a program's own file. Throws kFailedPrecondition, or kInvalidArgument for options
  // that do not suit the model.
  Blueprint(const Path& path, const Settings& overrides, MemoryManager& memory);

  // Takes the file that `conversion` has been written to.
  void AttachDerived(const std::shared_ptr<const File>& file);
  // Frees the checkpoint's table of tensors, once the weights have been placed.
  void DropCheckpoint();

  std::string_view architecture() const {
    if (adapter) return "lora";
    return program ? "exported" : script ? "torchscript" : std::string_view(plan.model_type);
  }
  // The longest sequence, in tokens.
  int64_t context() const { return options.max_context.value_or(plan.context); }
  KvLayout state_layout() const;
  // Its `gpu` is left null.
  StateShape state_shape(bool on_gpu) const;
  // What a GPU computes in: the matrices' type, but f32 for a recurrent model, whose errors would add up.
  DType gpu_dtype() const { return plan.recurrent() ? DType::kF32 : dtype; }
  // What it holds while the model is open.
  int64_t bytes() const { return charge_.bytes() + (program ? program->charge.bytes() : 0); }
  // Each file that it was read from or looked for, as it was then.
  const std::vector<Source>& sources() const { return sources_; }

  ModelKind kind = ModelKind::kProgram;
  ModelOptions options;
  std::vector<std::shared_ptr<const File>> files;  // Of its weights.
  int64_t parameters = 0;  // Tied weights count once. Unknown, and 0, for TorchScript.
  int64_t weight_bytes = 0;
  std::string_view dtype_name;  // Of most of its weights. Empty for TorchScript.
  int64_t reading_bytes = 0;    // What reading it took at most, beyond bytes().

  // A generator's or an encoder's.
  Plan plan;
  DType dtype = DType::kF32;     // Of its matrices, or what they were quantized from.
  int64_t expanded_weights = 0;  // The most that a GPU holds at once in another type than they are stored in.
  GenerationDefaults defaults;
  SentencePooling pooling;
  Scoring scoring;
  ChatFormat chat;
  std::optional<Checkpoint> checkpoint;
  std::vector<const StoredTensor*> stored;  // For each of the plan's weights.
  std::vector<const StoredTensor*> served;  // The same, as `dtype` and `quantize` leave them.
  std::optional<Conversion> conversion;     // If they change any.
  std::optional<Path> tokenizer;            // tokenizer.json, or else a vocab.txt.

  // An adapter has only this, its options and its files.
  std::optional<Adapter> adapter;

  // A program is one of these.
  std::optional<Program> program;
  std::optional<ScriptArchive> script;
  std::string batch_symbol;  // If requests are to share runs.

 private:
  // Notes the file as it is now, before it is read.
  bool Watch(const Path& path);
  std::optional<Path> FindProgram(const Path& folder);
  JsonValue ReadJson(const Path& file, bool required, MemoryManager& memory);
  void ReadAdapter(const Path& folder, MemoryManager& memory);
  void Convert();
  void ReadChatFormat(const Path& folder, MemoryManager& memory);
  void ReadConfig(const Path& folder, MemoryManager& memory);
  void ReadCheckpoint(const Path& folder, MemoryManager& memory);
  void ReadProgram(const Path& file, MemoryManager& memory);
  void ReadScript(const Path& file, MemoryManager& memory);

  Reservation charge_;
  std::vector<Source> sources_;
};

// What a weight takes in the model's buffer of small ones; 0 for one that stays in its file.
int64_t CopiedBytes(const WeightSpec& spec, const StoredTensor& tensor);
// Of a program, with weights that share their place in the archive once.
std::vector<const ProgramWeight*> DistinctWeights(const Program& program);

}  // namespace ballast
