#include "core/catalog/binding.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/base/format.h"
#include "core/catalog/quantized_binding.h"
#include "core/catalog/spellings.h"
#include "core/nn/experts.h"

namespace ballast {
namespace {

using TensorPlace = decltype(Checkpoint::tensors)::iterator;

TensorPlace FindTensor(const Network& network, Checkpoint& checkpoint, const std::string& name) {
  for (const std::string& spelling : SpellingsOf(network, name)) {
    if (const auto found = checkpoint.tensors.find(spelling); found != checkpoint.tensors.end()) return found;
  }
  return checkpoint.tensors.end();
}

[[noreturn]] void FailMissing(const Network& network, const Checkpoint& checkpoint, const std::string& name) {
  const Path folder = checkpoint.files[0]->path().parent_path();
  for (const std::string& spelling : SpellingsOf(network, name)) {
    const std::optional<std::string> codes = FindCodes(checkpoint, spelling);
    if (!codes) continue;
    FailFile("{}: tensor {} is quantized, but {}", folder.native(), Quoted(*codes),
             network.quantization.method == QuantizationConfig::Method::kNone
                 ? "config.json has no quantization_config; add the one that the checkpoint was made with"
                 : "only the matrices of linear layers can be, by the method in config.json's "
                   "quantization_config");
  }
  FailFile("{}: config.json calls for tensor '{}', which is missing from the checkpoint", folder.native(),
           name);
}

void RequireFit(const Network& network, const Checkpoint& checkpoint, TensorPlace place,
                const std::string& name, const Shape& shape) {
  if (place == checkpoint.tensors.end()) FailMissing(network, checkpoint, name);
  const auto& [stored_name, tensor] = *place;
  const std::string& file = tensor.file->path().native();
  if (!tensor.dtype) {
    FailFile("{}: tensor '{}' has dtype {}, which is not supported; supported are: F32, F16, BF16", file,
             stored_name, Quoted(tensor.dtype_name));
  }
  // JoinPlanes() has checked the shapes of what it joined.
  if (tensor.shape != shape && tensor.encoding->planar() == nullptr) {
    FailFile("{}: tensor '{}' has shape {}, but config.json calls for {}", file, stored_name,
             FormatShape(tensor.shape), FormatShape(shape));
  }
}

void JoinAnySpelling(const Network& network, const std::string& name, const WantedMatrix& wanted,
                     Checkpoint& checkpoint) {
  if (network.quantization.method == QuantizationConfig::Method::kNone) return;
  for (const std::string& spelling : SpellingsOf(network, name))
    JoinPlanes(network.quantization, spelling, wanted, checkpoint);
}

bool HaveEqualPlanes(const Matrix::Range& a, const Matrix::Range& b) {
  return std::ranges::equal(a.planes, b.planes, {}, &Plane::form, &Plane::form);
}

// If the checkpoint has a stack's experts apart, puts one tensor for the stack in their place.
void GatherExperts(const Network& network, const WeightSpec& spec, const WantedMatrix& whole,
                   Checkpoint& checkpoint) {
  const std::string_view module = std::string_view(spec.name).substr(0, spec.name.rfind('.'));
  const int64_t parts = std::ssize(spec.parts);
  WantedMatrix wanted{.outputs = whole.outputs / parts, .inputs = whole.inputs, .dtype = whole.dtype};
  std::vector<std::string> names;
  for (int64_t expert = 0; expert < spec.shape[0]; ++expert) {
    wanted.checks_unused = expert == 0;
    for (const std::string_view part : spec.parts) {
      names.push_back(Format("{}.{}.{}.weight", module, expert, part));
      JoinAnySpelling(network, names.back(), wanted, checkpoint);
    }
  }
  const auto is_there = [&](const std::string& name) {
    return FindTensor(network, checkpoint, name) != checkpoint.tensors.end();
  };
  if (is_there(spec.name) || std::ranges::none_of(names, is_there)) return;

  StoredTensor stack;
  for (const std::string& name : names) {
    const auto place = FindTensor(network, checkpoint, name);
    RequireFit(network, checkpoint, place, name, {wanted.outputs, wanted.inputs});
    const StoredTensor& part = place->second;
    if (stack.pieces.empty()) {
      stack = part;
      stack.pieces.clear();
      stack.pieces.reserve(names.size());
    }
    if (part.encoding != stack.encoding) {
      FailFile("{}: tensor '{}' has dtype {}, but the experts before it have {}", part.file->path().native(),
               place->first, part.dtype_name, stack.dtype_name);
    }
    stack.pieces.push_back(std::move(part.AsMatrix().ranges[0]));
    if (!HaveEqualPlanes(stack.pieces.back(), stack.pieces.front())) {
      FailFile("{}: tensor '{}' is not quantized by the same scheme as the experts before it",
               part.file->path().native(), place->first);
    }
    checkpoint.tensors.erase(place);
  }
  // An expert's parts lie one below the other, even if their lines are inputs.
  stack.shape = {spec.shape[0], parts * stack.shape[0], stack.shape[1]};
  stack.bytes *= std::ssize(names);
  checkpoint.tensors.emplace(spec.name, std::move(stack));
}

std::set<WeightId> InputMajorWeights(const Network& network) {
  std::vector<LinearSpec> linears = network.LayerLinears();
  for (const Layer& layer : network.layers) {
    if (const ExpertsSpec* spec = layer.experts()) linears.insert(linears.end(), {spec->up, spec->down});
  }
  std::set<WeightId> ids;
  for (const LinearSpec& linear : linears) {
    if (linear.input_major) ids.insert(linear.weight);
  }
  return ids;
}

// Leaves one tensor for a weight that is multiplied, however many the checkpoint stores it in.
void GatherMatrix(const Network& network, const WeightSpec& spec, bool input_major, DType dtype,
                  Checkpoint& checkpoint) {
  const std::span sizes = std::span(spec.shape).last(2);
  const WantedMatrix wanted{
      .experts = spec.use == WeightUse::kExperts ? std::optional(spec.shape[0]) : std::nullopt,
      .outputs = sizes[input_major ? 1 : 0],
      .inputs = sizes[input_major ? 0 : 1],
      .input_major = input_major,
      .dtype = dtype};
  JoinAnySpelling(network, spec.name, wanted, checkpoint);
  if (!spec.parts.empty()) GatherExperts(network, spec, wanted, checkpoint);
}

}  // namespace

std::vector<const StoredTensor*> BindWeights(const Network& network, Checkpoint& checkpoint) {
  if (checkpoint.tensors.empty()) FailFile("the checkpoint has no tensors");
  const std::set<WeightId> input_major = InputMajorWeights(network);
  DType table_dtype = DType::kF32;
  std::vector<const StoredTensor*> bound;
  for (WeightId id = 0; id < std::ssize(network.weights); ++id) {
    const WeightSpec& spec = network.weights[id];
    if (spec.multiplied()) GatherMatrix(network, spec, input_major.contains(id), table_dtype, checkpoint);
    auto place = FindTensor(network, checkpoint, spec.name);
    // A weight that is there in a form which was not joined must not pass for a tied one.
    if (place == checkpoint.tensors.end() && !spec.tied_to.empty() && !FindCodes(checkpoint, spec.name))
      place = FindTensor(network, checkpoint, spec.tied_to);
    RequireFit(network, checkpoint, place, spec.name, spec.shape);
    bound.push_back(&place->second);
    if (id == network.token_table) table_dtype = place->second.dtype.value_or(table_dtype);
  }

  const std::set<const StoredTensor*> used(bound.begin(), bound.end());
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (used.contains(&tensor) || network.Ignores(name) ||
        IsLeftByQuantizer(network.quantization, name, tensor))
      continue;
    FailFile("{}: tensor {} has no place in the {} model that config.json describes",
             tensor.file->path().native(), Quoted(name), network.model_type);
  }
  return bound;
}

}  // namespace ballast
