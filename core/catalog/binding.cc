#include "core/catalog/binding.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/base/format.h"
#include "core/catalog/spellings.h"

namespace ballast {
namespace {

using TensorPlace = decltype(Checkpoint::tensors)::iterator;

TensorPlace FindTensor(const Network& network, Checkpoint& checkpoint, const std::string& name) {
  for (const std::string& spelling : SpellingsOf(network, name)) {
    if (const auto found = checkpoint.tensors.find(spelling); found != checkpoint.tensors.end()) return found;
  }
  return checkpoint.tensors.end();
}

void RequireFit(const Checkpoint& checkpoint, TensorPlace place, const std::string& name,
                const Shape& shape) {
  if (place == checkpoint.tensors.end()) {
    FailFile("{}: config.json calls for tensor '{}', which is missing from the checkpoint",
             checkpoint.files[0]->path().parent_path().native(), name);
  }
  const auto& [stored_name, tensor] = *place;
  const std::string& file = tensor.file->path().native();
  if (!tensor.dtype) {
    FailFile("{}: tensor '{}' has dtype {}, which is not supported; supported are: F32, F16, BF16", file,
             stored_name, Quoted(tensor.dtype_name));
  }
  if (tensor.shape != shape) {
    FailFile("{}: tensor '{}' has shape {}, but config.json calls for {}", file, stored_name,
             FormatShape(tensor.shape), FormatShape(shape));
  }
}

// If the checkpoint has a stack's experts apart, puts one tensor for the stack in their place.
void GatherExperts(const Network& network, const WeightSpec& spec, Checkpoint& checkpoint) {
  const std::string_view module = std::string_view(spec.name).substr(0, spec.name.rfind('.'));
  std::vector<std::string> names;
  for (int64_t expert = 0; expert < spec.shape[0]; ++expert) {
    for (const std::string_view part : spec.parts)
      names.push_back(Format("{}.{}.{}.weight", module, expert, part));
  }
  const auto is_there = [&](const std::string& name) {
    return FindTensor(network, checkpoint, name) != checkpoint.tensors.end();
  };
  if (is_there(spec.name) || std::ranges::none_of(names, is_there)) return;

  const Shape shape = {spec.shape[1] / std::ssize(spec.parts), spec.shape[2]};
  StoredTensor stack;
  for (const std::string& name : names) {
    const auto place = FindTensor(network, checkpoint, name);
    RequireFit(checkpoint, place, name, shape);
    const StoredTensor& part = place->second;
    if (stack.pieces.empty()) stack = part;
    if (part.dtype != stack.dtype) {
      FailFile("{}: tensor '{}' has dtype {}, but the experts before it have {}", part.file->path().native(),
               place->first, part.dtype_name, stack.dtype_name);
    }
    stack.pieces.push_back({part.file, part.offset, shape[0]});
    checkpoint.tensors.erase(place);
  }
  stack.shape = spec.shape;
  stack.bytes *= std::ssize(names);
  checkpoint.tensors.emplace(spec.name, std::move(stack));
}

}  // namespace

std::vector<const StoredTensor*> BindWeights(const Network& network, Checkpoint& checkpoint) {
  if (checkpoint.tensors.empty()) FailFile("the checkpoint has no tensors");
  std::vector<const StoredTensor*> bound;
  for (const WeightSpec& spec : network.weights) {
    if (!spec.parts.empty()) GatherExperts(network, spec, checkpoint);
    auto place = FindTensor(network, checkpoint, spec.name);
    if (place == checkpoint.tensors.end() && !spec.tied_to.empty())
      place = FindTensor(network, checkpoint, spec.tied_to);
    RequireFit(checkpoint, place, spec.name, spec.shape);
    bound.push_back(&place->second);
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
