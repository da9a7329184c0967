#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/catalog/adapter.h"
#include "core/catalog/exported/program.h"
#include "core/catalog/generation_defaults.h"
#include "core/catalog/model_kind.h"
#include "core/catalog/scoring.h"
#include "core/catalog/sentence_pooling.h"
#include "core/chat/chat_format.h"
#include "core/formats/model_options.h"
#include "core/formats/safetensors.h"
#include "core/formats/script_archive.h"
#include "core/nn/network.h"
#include "core/state/state_shape.h"
#include "core/text/tokenizer_source.h"
#include "core/weights/conversion.h"

namespace ballast {

// TEMPORARY, so that callers can move to the accessors before the kinds become a variant.
template <typename T>
struct FieldOrCall : T {
  using T::operator=;
  const T& operator()() const { return *this; }
};
template <typename T>
struct OptionalOrCall : std::optional<T> {
  using std::optional<T>::operator=;
  const T* operator()() const { return this->has_value() ? &**this : nullptr; }
};
struct KindOrCall {
  KindOrCall(ModelKind k) : kind(k) {}
  operator ModelKind() const { return kind; }
  ModelKind operator()() const { return kind; }
  ModelKind kind;
};

// All that a model's configuration and headers say, validated, with no weight read. A model is opened from
// it, and the estimator sums it.
class ModelDescription {
 public:
  using Source = std::pair<Path, std::optional<FileIdentity>>;

  // `path` is a folder, or a program's own file. Throws kFailedPrecondition, or kInvalidArgument for options
  // that do not suit the model.
  ModelDescription(const Path& path, const Settings& overrides, MemoryManager& memory);

  // Checks that an adapter suits the base of that name. If it brings a tokenizer, a template or settings of
  // its own, reads those, with the base's for the rest. Throws kFailedPrecondition.
  void Adapt(const ModelDescription& base, const std::string& base_name, MemoryManager& memory);

  // Takes the file that `conversion` has been written to.
  void AttachDerived(const std::shared_ptr<const File>& file);
  // Frees the checkpoint's table of tensors, once the weights have been placed.
  void DropCheckpoint();

  std::string_view architecture() const {
    if (adapter) return "lora";
    return program ? "exported" : script ? "torchscript" : std::string_view(network.model_type);
  }
  // The longest sequence, in tokens.
  int64_t context() const { return options.max_context.value_or(network.context); }
  KvLayout state_layout() const;
  // Its `gpu` is left null.
  StateShape state_shape(bool on_gpu) const;
  // What a GPU computes in: the matrices' type, but f32 for a recurrent model, whose errors would add up.
  DType gpu_dtype() const { return network.recurrent() ? DType::kF32 : dtype; }
  // What it holds while the model is open.
  int64_t bytes() const { return charge_.bytes() + (program ? program->charge.bytes() : 0); }
  // Each file that it was read from or looked for, as it was then.
  const std::vector<Source>& sources() const { return sources_; }

  bool has_network() const { return !adapter && !program && !script; }
  const ModelDescription& as_network() const { return *this; }
  const ModelDescription& conventions() const { return *this; }
  DType matrix_dtype() const { return dtype; }

  Path folder;
  KindOrCall kind = ModelKind::kProgram;
  ModelOptions options;
  std::vector<std::shared_ptr<const File>> files;  // Of its weights.
  int64_t parameters = 0;  // Tied weights count once. Unknown, and 0, for TorchScript.
  int64_t weight_bytes = 0;
  std::string_view dtype_name;  // Of most of its weights. Empty for TorchScript.
  int64_t reading_bytes = 0;    // What reading it took at most, beyond bytes().

  // A generator's or an encoder's.
  FieldOrCall<Network> network;
  DType dtype = DType::kF32;     // Of its matrices, or what they were quantized from.
  int64_t expanded_weights = 0;  // The most that a GPU holds at once in another type than they are stored in.
  GenerationDefaults defaults;
  SentencePooling pooling;
  Scoring scoring;
  ChatFormat chat;
  std::optional<Checkpoint> checkpoint;
  std::vector<const StoredTensor*> stored;  // For each of the network's weights.
  std::vector<const StoredTensor*> served;  // The same, as `dtype` and `quantize` leave them.
  OptionalOrCall<Conversion> conversion;    // If they change any.
  std::optional<TokenizerSource> tokenizer;
  std::string tokenizer_problem;  // Why there is none, if the model may have one.

  // An adapter has only this, its options and its files, and what Adapt() sets.
  OptionalOrCall<Adapter> adapter;
  std::string base_name;
  Path base_folder;
  bool has_conventions = true;  // Whether `defaults`, `pooling`, `scoring`, `chat` and `tokenizer` are read.
  // The adapter that is saved in a whole model's folder.
  std::shared_ptr<ModelDescription> embedded;

  // A program is one of these.
  OptionalOrCall<Program> program;
  OptionalOrCall<ScriptArchive> script;
  FieldOrCall<std::string> batch_symbol;  // If requests are to share runs.

 private:
  // The adapter that `whole` embeds.
  ModelDescription(const ModelDescription& whole, MemoryManager& memory);

  // Notes the file as it is now, before it is read.
  bool Watch(const Path& path);
  // An empty value if the file is not there.
  JsonValue ReadIfThere(const Path& file, MemoryManager& memory);
  // Why a file that `in` lacks cannot be taken to be absent, or an empty string if it can. With `only_listed`
  // it is in doubt only if the cache says that the repository has it.
  std::string DoubtAbout(const Path& in, const Path& file, bool only_listed = false);
  void RequireNoDoubt(const Path& in, const Path& file, bool only_listed = false);

  // These are in conventions.cc. `own` is the model's folder, and `base` the same or its base's.
  struct Folders {
    const Path& own;
    const Path& base;
  };
  bool BringsConventions(const Network& of_base);
  const Path& FolderWith(const Folders& folders, std::initializer_list<std::string_view> names);
  void ReadConventions(const Folders& folders, const JsonValue& config, const ModelDescription& whole,
                       MemoryManager& memory);
  void ReadTokenizer(const Folders& folders, const JsonValue& config, MemoryManager& memory);
  void ReadChatFormat(const Folders& folders, const JsonValue& config, MemoryManager& memory);
  SentencePooling::Files ReadSentenceFiles(const Folders& folders, MemoryManager& memory);

  bool HasCheckpoint();
  std::optional<Path> FindProgram();
  void ReadAdapter(MemoryManager& memory);
  void ReadWhole(MemoryManager& memory);
  void ReadCheckpoint(MemoryManager& memory);
  void Convert();
  void NoteFiles();
  void ReadProgram(const Path& file, MemoryManager& memory);
  void ReadScript(const Path& file, MemoryManager& memory);

  Reservation charge_;
  std::vector<Source> sources_;
};

// What the head of a quantized generator is kept as; kNone for 16 bits.
Quantization HeadQuantizationOf(const Network& network);

// What a weight takes in the model's buffer of small ones; 0 for one that stays in its file.
int64_t CopiedBytes(const WeightSpec& spec, const StoredTensor& tensor);
// Of a program, with weights that share their place in the archive once.
std::vector<const ProgramWeight*> DistinctWeights(const Program& program);

}  // namespace ballast
