#include "core/gguf/placement.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/gguf_types.h"

namespace ballast {
namespace {

bool EndsWithParts(std::string_view name, std::string_view end) {
  return name.ends_with(end) && (name.size() == end.size() || name[name.size() - end.size() - 1] == '.');
}

// ".weight", ".bias" or nothing.
std::string_view ParameterSuffix(std::string_view name) {
  for (const std::string_view suffix : {".weight", ".bias"}) {
    if (name.ends_with(suffix)) return suffix;
  }
  return "";
}

int64_t FirstNumberIn(std::string_view name) {
  for (const auto part : std::views::split(name, '.')) {
    if (const auto number = ParseInteger(std::string_view(part.begin(), part.end()))) return *number;
  }
  return 0;
}

Shape Squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

Checkpoint TensorPlacement::Of(const Translation& gguf, const Network& network, MemoryManager& memory) {
  constexpr int64_t kBytesPerTensor = sizeof(StoredTensor) + 320;
  Checkpoint placed{.charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel,
                                             std::ssize(network.weights) * kBytesPerTensor),
                    .files = gguf.file().checkpoint.files};
  TensorPlacement placement(gguf, placed.charge);
  for (const WeightSpec& spec : network.weights) {
    if (std::optional<StoredTensor> tensor = placement.Place(spec))
      placed.tensors.emplace(spec.name, std::move(*tensor));
  }
  placement.RefuseUnused(network);
  return placed;
}

std::string TensorPlacement::InLayer(std::string_view name) const {
  std::string own(name);
  if (const size_t at = own.find('#'); at != std::string::npos) own.replace(at, 1, std::to_string(layer_));
  return own;
}

bool TensorPlacement::Has(std::string_view name) const { return gguf_.HasTensor(InLayer(name)); }

StoredTensor TensorPlacement::Take(std::string_view name, const Shape& shape) {
  const std::string own = InLayer(name);
  const auto& tensors = gguf_.file().checkpoint.tensors;
  const auto found = tensors.find(own);
  if (found == tensors.end())
    FailFile("{}: its metadata calls for tensor '{}', which is missing", gguf_.file().path().native(), own);
  StoredTensor tensor = found->second;
  const std::string& file = tensor.file->path().native();
  if (tensor.encoding == nullptr) {
    FailFile(
        "{}: tensor '{}' is stored as {}, which is not supported; use another of the model's files, such as "
        "its Q4_K_M. Supported are: {}",
        file, own, tensor.dtype_name, SupportedGgufTensorTypes());
  }
  if (Squeezed(tensor.shape) != Squeezed(shape)) {
    FailFile("{}: tensor '{}' has shape {}, but its metadata calls for {}", file, own,
             FormatShape(tensor.shape), FormatShape(shape));
  }
  // Blocks run along the last dimension of a matrix.
  if (tensor.encoding->plain() == nullptr && (shape.size() < 2 || shape.back() == 1))
    FailFile("{}: tensor '{}' is stored as {}, but a vector must be F32, F16 or BF16", file, own,
             tensor.dtype_name);
  used_.insert(&found->second);
  tensor.shape = shape;
  return tensor;
}

StoredTensor TensorPlacement::Lines(StoredTensor whole, int64_t first, int64_t count) {
  const int64_t line_bytes = whole.bytes / whole.shape[0];
  whole.offset += first * line_bytes;
  whole.bytes = count * line_bytes;
  whole.shape[0] = count;
  return whole;
}

StoredTensor TensorPlacement::Interleave(std::string_view first, std::string_view second,
                                         const Shape& shape) {
  const Shape half = {shape[0], shape[1] / 2, shape[2]};
  const std::array halves = {Take(first, half), Take(second, half)};
  if (halves[0].encoding != halves[1].encoding) {
    FailFile(
        "{}: tensor '{}' is stored as {} and '{}' as {}, but the two must have one type; use another of the "
        "model's files, such as its Q4_K_M",
        halves[0].file->path().native(), InLayer(first), halves[0].dtype_name, InLayer(second),
        halves[1].dtype_name);
  }
  StoredTensor stack = halves[0];
  charge_.Grow(2 * shape[0] * int64_t{sizeof(Matrix::Range)});
  stack.pieces.reserve(2 * shape[0]);
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    for (const StoredTensor& part : halves)
      stack.pieces.push_back(
          {.file = part.file, .offset = part.offset + expert * (part.bytes / shape[0]), .rows = half[1]});
  }
  stack.shape = shape;
  stack.bytes *= 2;
  return stack;
}

const TensorRule& TensorPlacement::RuleFor(const std::string& weight) const {
  const std::string_view module =
      std::string_view(weight).substr(0, weight.size() - ParameterSuffix(weight).size());
  const TensorRule* best = nullptr;
  for (const TensorRule& rule : gguf_.rules) {
    const bool matches = EndsWithParts(weight, rule.ours) || EndsWithParts(module, rule.ours);
    if (matches && (best == nullptr || rule.ours.size() >= best->ours.size())) best = &rule;
  }
  if (best == nullptr) {
    FailFile("{}: its metadata calls for weight '{}', which a {} model does not have in GGUF",
             gguf_.file().path().native(), weight, gguf_.architecture());
  }
  return *best;
}

std::optional<StoredTensor> TensorPlacement::Place(const WeightSpec& spec) {
  const auto stored_name = [](const TensorRule& rule, const std::string& weight) {
    return Format("{}{}", rule.theirs, EndsWithParts(weight, rule.ours) ? "" : ParameterSuffix(weight));
  };
  layer_ = FirstNumberIn(spec.name);
  const TensorRule& rule = RuleFor(spec.name);
  const std::string name = stored_name(rule, spec.name);
  if (!spec.tied_to.empty() && !Has(name) && Has(stored_name(RuleFor(spec.tied_to), spec.tied_to)))
    return std::nullopt;

  StoredTensor tensor = rule.assemble ? rule.assemble(*this, spec) : Take(name, spec.shape);
  if (!rule.lines.empty()) tensor.line_order = rule.lines;
  if (!rule.columns.empty() && spec.shape.size() > 1) tensor.column_order = rule.columns;
  if (rule.prepared) tensor.prepared = true;
  return tensor;
}

void TensorPlacement::RefuseUnused(const Network& network) const {
  for (const auto& [name, tensor] : gguf_.file().checkpoint.tensors) {
    const auto matches = [&](const std::string& glob) { return fnmatch(glob.c_str(), name.c_str(), 0) == 0; };
    if (used_.contains(&tensor) || std::ranges::any_of(gguf_.ignored_tensors, matches)) continue;
    if (name == "output.weight" && !network.generates()) continue;
    FailFile("{}: tensor {} has no place in the {} model that its metadata describes",
             tensor.file->path().native(), Quoted(name), gguf_.architecture());
  }
}

}  // namespace ballast
