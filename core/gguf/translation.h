#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/gguf_file.h"
#include "core/weights/weight_spec.h"

namespace ballast {

class TensorPlacement;

// Where a GGUF file has one of the network's weights, or one module's weight and bias.
struct TensorRule {
  // The end of the network's name, from after a dot or from its start: "self_attn.q_proj", "mixer.A_log". If
  // it leaves out ".weight" or ".bias", so does `theirs`. The longest that matches wins, and then the latest.
  std::string ours;
  // GGUF's whole name. A # stands for the first number in the network's name: "blk.#.attn_q".
  std::string theirs;
  Reordering lines;       // Of the first dimension, and so of a bias too.
  Reordering columns;     // Of a matrix's second.
  bool prepared = false;  // As in StoredTensor.
  // For a weight that is not just one tensor. It gives the weight, with its shape, from what TensorPlacement
  // has.
  std::function<StoredTensor(TensorPlacement&, const WeightSpec&)> assemble;
};

// Says in transformers' terms what a GGUF file holds. Each architecture's function reads the keys, writes
// `config`, and names the tensors. A key under the architecture's name that the function does not ask for is
// refused, and so is a tensor that no weight takes.
class Translation {
 public:
  // Runs the function of the file's architecture. Throws kFailedPrecondition.
  explicit Translation(const GgufFile& file);

  const GgufFile& file() const { return file_; }
  const std::string& architecture() const { return architecture_; }

  // The value of ARCHITECTURE.`key`, perhaps an empty one. Asking for it counts as following it.
  JsonValue Key(std::string_view key);
  // One that must be there, from 1 to 2^24.
  int64_t Size(std::string_view key);
  // One for each layer, from 0 up, of a key that has one number for all or a list. A bool is 0 or 1.
  std::vector<int64_t> PerLayer(std::string_view key, int64_t layers);
  // The same, where all layers must agree. `fallback` is for a key that is absent.
  int64_t Uniform(std::string_view key, int64_t fallback);
  // Keys that change no answer.
  void IgnoreKeys(std::initializer_list<std::string_view> keys);

  bool HasTensor(std::string_view name) const { return file_.checkpoint.tensors.contains(name); }
  // A size of a tensor that must be there, with dimensions in PyTorch's order.
  int64_t SizeOfTensor(std::string_view name, size_t dimension) const;

  // Adds a rule, which the caller may go on to fill in. Dimensions of size 1 never matter.
  TensorRule& Name(std::string ours, std::string theirs);
  // Tensors that change no answer, or that have gone into `config`, as a glob.
  void IgnoreTensors(std::string glob) { ignored_tensors.push_back(std::move(glob)); }

  nlohmann::json config = nlohmann::json::object();
  // Other parts of a transformers folder, such as modules.json, by their names in model_files.h.
  std::map<std::string, nlohmann::json, std::less<>> parts;
  std::deque<TensorRule> rules;
  std::vector<std::string> ignored_tensors;

 private:
  void RefuseUnreadKeys() const;

  const GgufFile& file_;
  std::string architecture_;
  std::set<std::string, std::less<>> read_;
};

#define ARCHITECTURE(name, translate) void translate(Translation& gguf);
#include "core/gguf/architectures.inc"
#undef ARCHITECTURE

}  // namespace ballast
