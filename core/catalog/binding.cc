#include "core/catalog/binding.h"

#include <set>
#include <string>

#include "core/base/error.h"

namespace ballast {
namespace {

// Older checkpoints leave off the prefix, and name a LayerNorm's weights gamma and beta.
const StoredTensor* Find(const Network& network, const Checkpoint& checkpoint, const std::string& name) {
  std::vector<std::string> names = {name};
  if (name.find("LayerNorm.") != std::string::npos) {
    names.push_back(name.substr(0, name.rfind('.')) + (name.ends_with("bias") ? ".beta" : ".gamma"));
  }
  for (std::string_view candidate : names) {
    auto found = checkpoint.tensors.find(candidate);
    if (found == checkpoint.tensors.end() && candidate.starts_with(network.optional_prefix)) {
      found = checkpoint.tensors.find(candidate.substr(network.optional_prefix.size()));
    }
    if (found != checkpoint.tensors.end()) return &found->second;
  }
  return nullptr;
}

}  // namespace

std::vector<const StoredTensor*> BindWeights(const Network& network, const Checkpoint& checkpoint) {
  if (checkpoint.tensors.empty()) FailFile("the checkpoint has no tensors");
  std::vector<const StoredTensor*> bound;
  for (const WeightSpec& spec : network.weights) {
    const StoredTensor* tensor = Find(network, checkpoint, spec.name);
    if (tensor == nullptr && !spec.tied_to.empty()) tensor = Find(network, checkpoint, spec.tied_to);
    if (tensor == nullptr) {
      FailFile("{}: config.json calls for tensor '{}', which is missing from the checkpoint",
               checkpoint.files[0]->path().parent_path().native(), spec.name);
    }
    const std::string& file = tensor->file->path().native();
    if (!tensor->dtype) {
      FailFile("{}: tensor '{}' has dtype {}, which is not supported; supported are: F32, F16, BF16", file,
               spec.name, Quoted(tensor->dtype_name));
    }
    if (tensor->shape != spec.shape) {
      FailFile("{}: tensor '{}' has shape {}, but config.json calls for {}", file, spec.name,
               FormatShape(tensor->shape), FormatShape(spec.shape));
    }
    bound.push_back(tensor);
  }
  const std::set<const StoredTensor*> used(bound.begin(), bound.end());
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (used.contains(&tensor) || network.Ignores(name)) continue;
    FailFile("{}: tensor {} has no place in the {} model that config.json describes",
             tensor.file->path().native(), Quoted(name), network.model_type);
  }
  return bound;
}

}  // namespace ballast
