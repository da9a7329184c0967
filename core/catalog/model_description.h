#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/catalog/adapter.h"
#include "core/catalog/conventions.h"
#include "core/catalog/exported/program.h"
#include "core/catalog/model_kind.h"
#include "core/formats/folder_source.h"
#include "core/formats/model_options.h"
#include "core/formats/script_archive.h"
#include "core/nn/network.h"
#include "core/state/state_layout.h"
#include "core/weights/conversion.h"
#include "core/weights/expert_slices.h"

namespace ballast {

class ModelDescription;
struct OllamaModel;

// A generator or an encoder of a built-in family.
struct NetworkModel {
  Network network;
  Conventions conventions;
  DType dtype = DType::kF32;     // Of its matrices, or what they were quantized from.
  int64_t expanded_weights = 0;  // The most that a GPU holds at once in another type than they are stored in.
  int64_t experts = 0;           // In each layer that has any.
  ExpertSizes expert_sizes;      // The most over those layers.
  bool in_blocks = false;        // Whether its matrices are of GGUF's quantized types.
  Path gguf;                     // The GGUF file that it was read from, if any.
  // The adapter that is saved in its own folder, if there is one.
  std::shared_ptr<ModelDescription> embedded;

  // These last until DropCheckpoint().
  std::optional<Checkpoint> checkpoint;
  std::vector<const StoredTensor*> stored;  // For each of the network's weights.
  std::vector<const StoredTensor*> served;  // The same, as `dtype` and `quantize` leave them.
  std::optional<Conversion> conversion;     // If they change any.
};

// A LoRA adapter. All but `adapter` is set by Adapt().
struct AdapterModel {
  Adapter adapter;
  std::string base_name;
  Path base_folder;                        // Its base's `path`.
  std::optional<Conventions> conventions;  // Nothing if all are its base's.
};

// What torch.export saved.
struct ExportedModel {
  Program program;
  std::string batch_symbol;  // If requests are to share runs.
};

// All that a model's configuration and headers say, validated, with no weight read. A model is opened from
// it, and the estimator sums it.
class ModelDescription {
 public:
  // `model_path` is a folder, a GGUF file, a manifest of Ollama's, or a program's own file. Throws
  // kFailedPrecondition, or kInvalidArgument for options that do not suit the model.
  ModelDescription(Path model_path, const Settings& overrides, MemoryManager& memory);

  // Checks that an adapter suits the base of that name. If it brings a tokenizer, a template or settings of
  // its own, reads those, with the base's for the rest. Throws kFailedPrecondition.
  void Adapt(const ModelDescription& base, const std::string& base_name, MemoryManager& memory);
  // Takes the file that a network's `conversion` has been written to.
  void AttachDerived(const std::shared_ptr<const File>& file);
  // Frees a network's table of tensors, once the weights have been placed.
  void DropCheckpoint();

  ModelKind kind() const;
  std::string_view architecture() const;
  // What it holds while the model is open.
  int64_t bytes() const;
  // What a mixture holds on the host beside that, to read its experts.
  int64_t expert_held_bytes() const;
  const WatchedFiles& watched() const { return watched_; }

  // Each is null for any other kind of model.
  const AdapterModel* as_adapter() const { return std::get_if<AdapterModel>(&content_); }
  const Adapter* adapter() const;
  const Program* program() const;
  const ScriptArchive* script() const { return std::get_if<ScriptArchive>(&content_); }
  // Empty unless it is an exported program whose requests share runs.
  const std::string& batch_symbol() const;

  // Any other kind of model has an empty network, with no layers, weights or state, so that reports and sums
  // treat all kinds alike.
  const NetworkModel& as_network() const;
  const Network& network() const { return as_network().network; }
  DType matrix_dtype() const { return as_network().dtype; }
  // Empty for a program, and for an adapter that brings none.
  const Conventions& conventions() const;

  // The longest sequence, in tokens.
  int64_t context() const { return options.max_context.value_or(network().context); }
  // What keys and values are kept in.
  KvType kv_dtype() const;
  StateLayout layout(StateLayout::Form form, Accelerator* gpu = nullptr) const {
    return {network().StateSpecs(), kv_dtype(), form, gpu};
  }
  // What a GPU computes in.
  DType gpu_dtype() const;

  Path path;
  Path folder;  // `path`, or the folder that it is in if it is a file.
  ModelOptions options;
  std::vector<std::shared_ptr<const File>> files;  // Of its weights.
  int64_t parameters = 0;  // Tied weights count once. Unknown, and 0, for TorchScript.
  int64_t weight_bytes = 0;
  std::string_view dtype_name;  // Of most of its weights. Empty for TorchScript.
  int64_t reading_bytes = 0;    // What reading it took at most, beyond bytes().

 private:
  // The adapter that `whole` embeds.
  ModelDescription(const ModelDescription& whole, MemoryManager& memory);

  void ReadFolder(bool lone, MemoryManager& memory);
  void ReadGguf(const Path& file, const OllamaModel* layers, MemoryManager& memory);
  // All but the weights, and then those.
  NetworkModel& ReadNetwork(ModelSource& source, const OllamaModel* layers, MemoryManager& memory);
  void ReadWeights(NetworkModel& model, Checkpoint read);
  void PlanConversion(NetworkModel& model);
  void MeasureExperts(NetworkModel& model);
  void ReadAdapter(FolderSource& source, MemoryManager& memory);
  void ReadProgram(const Path& file, MemoryManager& memory);
  void ReadExported(const Path& file, MemoryManager& memory);
  void ReadScript(const Path& file, MemoryManager& memory);
  void WatchWeightFiles();

  Reservation charge_;
  WatchedFiles watched_;
  std::variant<NetworkModel, AdapterModel, ExportedModel, ScriptArchive> content_;
};

// What the head of a quantized generator is kept as; kNone for 16 bits.
Quantization HeadQuantizationOf(const Network& network);

// What a weight takes in the model's buffer of small ones; 0 for one that stays in its file.
int64_t CopiedBytes(const WeightSpec& spec, const StoredTensor& tensor);

// Of a program, with weights that share their place in the archive once.
std::vector<const ProgramWeight*> DistinctWeights(const Program& program);

}  // namespace ballast
