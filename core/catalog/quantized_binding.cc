#include "core/catalog/quantized_binding.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "core/base/error.h"

namespace ballast {
namespace {

using QuantizationMethod = QuantizationConfig::Method;
using NamedTensor = std::pair<const std::string, StoredTensor>;

// A weight's name without its ".weight".
std::string ModuleOfWeight(const std::string& name) {
  return name.ends_with(".weight") ? name.substr(0, name.rfind('.')) : name;
}

// Makers differ on whether to keep dimensions of one.
bool SameButForOnes(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

template <typename... Args>
[[noreturn]] void FailTensor(const NamedTensor& tensor, std::format_string<const Args&...> problem,
                             const Args&... args) {
  FailFile("{}: tensor {} {}", tensor.second.file->path().native(), Quoted(tensor.first),
           Format(problem, args...));
}

// The index of its dtype among `names`.
size_t RequireDType(const NamedTensor& tensor, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, tensor.second.dtype_name);
  if (found == names.end()) {
    FailTensor(tensor, "has dtype {}, but config.json's quantization_config calls for one of: {}",
               Quoted(tensor.second.dtype_name), Joined(names));
  }
  return found - names.begin();
}

// Whether check(index, value) is true of each element.
template <typename Element, typename Check>
bool AllElements(const StoredTensor& tensor, const Check& check) {
  constexpr int64_t kAtOnce = 4096;
  constexpr int64_t kSize = sizeof(Element);
  std::array<Element, kAtOnce> values;
  const int64_t size = tensor.bytes / kSize;
  for (int64_t first = 0; first < size; first += kAtOnce) {
    const int64_t count = std::min(kAtOnce, size - first);
    tensor.file->Read(tensor.offset + first * kSize, count * kSize, values.data());
    for (int64_t i = 0; i < count; ++i) {
      if (!check(first + i, values[i])) return false;
    }
  }
  return true;
}

// Makes one tensor of those that store a quantized weight.
class PlaneJoiner {
 public:
  PlaneJoiner(const QuantizationConfig& config, const std::string& name, const WantedMatrix& wanted,
              Checkpoint& checkpoint)
      : config_(config), name_(name), wanted_(wanted), checkpoint_(checkpoint) {}

  void Join() {
    using enum QuantizationMethod;
    if (config_.method == kGptq || config_.method == kAwq) ReadInputMajor();
    if (config_.method == kCompressedTensors || config_.method == kFp8) ReadOutputMajor();
    if (config_.method == kMxfp4) ReadMxfp4();
    if (codes_ != nullptr) Replace();
  }

 private:
  // Null if there is no such tensor.
  const NamedTensor* Find(const std::string& name) const {
    const auto found = checkpoint_.tensors.find(name);
    return found == checkpoint_.tensors.end() ? nullptr : &*found;
  }

  // The same, for one that the joined tensor replaces.
  const NamedTensor* Take(const std::string& name) {
    const NamedTensor* found = Find(name);
    if (found != nullptr) taken_.push_back(name);
    return found;
  }

  const NamedTensor& Require(const std::string& name) {
    const NamedTensor* found = Take(name);
    if (found == nullptr)
      FailTensor(*codes_, "cannot be decoded without {}, which is missing from the checkpoint", Quoted(name));
    return *found;
  }

  // The shape of a tensor that has `each` for one matrix.
  Shape Stacked(Shape each) const {
    if (wanted_.experts) each.insert(each.begin(), *wanted_.experts);
    return each;
  }

  void RequireShape(const NamedTensor& tensor, const Shape& each, int64_t element_bytes) const {
    const StoredTensor& stored = tensor.second;
    if (!SameButForOnes(stored.shape, Stacked(each))) {
      FailTensor(tensor, "has shape {}, but config.json and its quantization_config call for {}",
                 FormatShape(stored.shape), FormatShape(Stacked(each)));
    }
    if (stored.bytes != SaturatingMul(ElementCount(stored.shape), element_bytes)) {
      FailTensor(tensor, "is damaged: it has {} bytes, which does not match {} of shape {}", stored.bytes,
                 stored.dtype_name, FormatShape(stored.shape));
    }
  }

  // The scheme whose shapes(scheme) are those of the codes and the scales. If there is none it is the
  // nearest, so that a later check names what differs.
  template <typename Shapes>
  QuantizationScheme ChooseScheme(bool floating, const NamedTensor& scales, const Shapes& shapes) const {
    std::optional<QuantizationScheme> best;
    int best_fit = -1;
    for (const QuantizationScheme& scheme : config_.schemes) {
      if (scheme.floating != floating) continue;
      const auto [of_codes, of_scales] = shapes(scheme);
      const int fit = 2 * int{SameButForOnes(codes_->second.shape, Stacked(of_codes))} +
                      int{SameButForOnes(scales.second.shape, Stacked(of_scales))};
      if (fit > best_fit) {
        best = scheme;
        best_fit = fit;
      } else if (fit == best_fit) {
        // Either may be this module's, so its tensors decide.
        best->needs_zeros = best->needs_zeros && scheme.needs_zeros;
        best->reorders = best->reorders || scheme.reorders;
      }
    }
    if (!best) {
      FailTensor(*codes_, "has dtype {}, but config.json's quantization_config has no scheme of that type",
                 Quoted(codes_->second.dtype_name));
    }
    return *best;
  }

  // `shape` is its rows and columns for one matrix.
  void AddPlane(PlaneRole role, const NamedTensor& tensor, const Shape& shape, int64_t element_bytes,
                PlaneForm form) {
    RequireShape(tensor, shape, element_bytes);
    form.row_bytes = shape[1] * element_bytes;
    planes_.push_back({role, tensor.second.file, tensor.second.offset, shape[0], form});
  }

  void AddScales(const NamedTensor& scales, const Shape& shape, PlaneForm form) {
    constexpr std::array kElements = {PlaneElement::kF32, PlaneElement::kF16, PlaneElement::kBF16};
    form.element = kElements[RequireDType(scales, {"F32", "F16", "BF16"})];
    AddPlane(PlaneRole::kScales, scales, shape, form.element == PlaneElement::kF32 ? 4 : 2, form);
  }

  void RequireIndices(const NamedTensor& indices) const {
    RequireDType(indices, {"I32"});
    RequireShape(indices, {wanted_.inputs}, 4);
  }

  // Its rows are `row_inputs` long, and `rows_sharing` is as a plane's.
  void AddGroups(const NamedTensor& indices, int64_t groups, int64_t row_inputs, int64_t rows_sharing) {
    RequireIndices(indices);
    const auto is_group = [&](int64_t /*input*/, int32_t group) { return group >= 0 && group < groups; };
    if (!AllElements<int32_t>(indices.second, is_group))
      FailTensor(indices, "is damaged: it has a value that is not one of the {} groups", groups);
    planes_.push_back(
        {PlaneRole::kGroups,
         indices.second.file,
         indices.second.offset,
         wanted_.inputs / row_inputs,
         {.row_bytes = 4 * row_inputs, .rows_sharing = rows_sharing, .element = PlaneElement::kIndex}});
  }

  // Early checkpoints have zeros in it instead.
  void RequireInOrder(const NamedTensor& indices, int64_t group_inputs) const {
    RequireIndices(indices);
    const auto in_order = [&](int64_t input, int32_t group) { return group == input / group_inputs; };
    const auto unset = [](int64_t /*input*/, int32_t group) { return group == 0; };
    if (!AllElements<int32_t>(indices.second, in_order) && !AllElements<int32_t>(indices.second, unset)) {
      FailTensor(indices,
                 "does not have the inputs in order, in groups of {}, as config.json's quantization_config "
                 "says; correct its desc_act or group_size",
                 group_inputs);
    }
  }

  // How many of `size` share a scale, if a scheme says `group`.
  static int64_t GroupOf(int64_t group, int64_t size) { return group == 0 ? size : std::min(group, size); }

  // GPTQ and AWQ.
  void ReadInputMajor() {
    const std::string module = ModuleOfWeight(name_);
    codes_ = Take(module + ".qweight");
    if (codes_ == nullptr) return;
    const bool awq = config_.method == QuantizationMethod::kAwq;
    const int64_t inputs = wanted_.inputs;
    const int64_t outputs = wanted_.outputs;
    const auto shapes = [&](const QuantizationScheme& scheme) {
      const int64_t in_word = 32 / scheme.bits;
      return std::pair(
          awq ? Shape{inputs, CeilDiv(outputs, in_word)} : Shape{CeilDiv(inputs, in_word), outputs},
          Shape{CeilDiv(inputs, GroupOf(scheme.group_inputs, inputs)), outputs});
    };
    const NamedTensor& scales = Require(module + ".scales");
    const QuantizationScheme scheme = ChooseScheme(/*floating=*/false, scales, shapes);
    const auto [of_codes, of_scales] = shapes(scheme);
    const int64_t in_word = 32 / scheme.bits;
    RequireDType(*codes_, {"I32"});
    RequireShape(*codes_, of_codes, 4);
    if (awq ? scheme.bits != 4 : inputs % in_word != 0)
      FailTensor(*codes_, "has {} inputs in {} bits, which is not supported", inputs, scheme.bits);
    const Packing of_gptq = scheme.bits == 4 ? Packing::kGptq4 : Packing::kGptq8;
    encoding_ = &Encoding::Of(awq ? Packing::kAwq4 : of_gptq);

    const int64_t groups = of_scales[0];
    const int64_t group_inputs = GroupOf(scheme.group_inputs, inputs);
    const int64_t in_row = encoding_->lines_in_row;
    const bool indexed = !awq && groups > 1 && (scheme.reorders || group_inputs % in_row != 0);
    PlaneForm form{.rows_sharing = indexed ? 0 : group_inputs / in_row, .columns_sharing = 1};
    AddScales(scales, of_scales, form);
    const NamedTensor& zeros = Require(module + ".qzeros");
    RequireDType(zeros, {"I32"});
    form.element = config_.zeros_less_one ? PlaneElement::kCodesLessOne : PlaneElement::kCodes;
    AddPlane(PlaneRole::kZeros, zeros, {groups, CeilDiv(outputs, in_word)}, 4, form);
    if (indexed) {
      AddGroups(Require(module + ".g_idx"), groups, in_row, /*rows_sharing=*/1);
    } else if (const NamedTensor* indices = Take(module + ".g_idx");
               indices != nullptr && wanted_.checks_unused) {
      RequireInOrder(*indices, group_inputs);
    }
  }

  // compressed-tensors and FP8.
  void ReadOutputMajor() {
    const NamedTensor* own = Find(name_);
    if (own != nullptr && own->second.encoding != nullptr) return;
    const bool packed = own == nullptr;
    codes_ = Take(packed ? name_ + "_packed" : name_);
    if (codes_ == nullptr) return;
    if (wanted_.input_major) {
      FailTensor(*codes_,
                 "is quantized with its inputs first, which is not supported for this method; use a "
                 "checkpoint that leaves it unquantized, or GPTQ, AWQ or MXFP4");
    }
    if (packed) RequireDType(*codes_, {"I32"});
    const bool floating = !packed && RequireDType(*codes_, {"I8", "F8_E4M3"}) == 1;
    const int64_t inputs = wanted_.inputs;
    const int64_t outputs = wanted_.outputs;
    const auto shapes = [&](const QuantizationScheme& scheme) {
      return std::pair(Shape{outputs, packed ? CeilDiv(inputs, 32 / scheme.bits) : inputs},
                       Shape{CeilDiv(outputs, GroupOf(scheme.group_outputs, outputs)),
                             CeilDiv(inputs, GroupOf(scheme.group_inputs, inputs))});
    };
    // Despite its name, FP8's inverse scale is what the codes are multiplied by.
    const bool inverse = config_.method == QuantizationMethod::kFp8 && Find(name_ + "_scale") == nullptr;
    const NamedTensor& scales = Require(name_ + (inverse ? "_scale_inv" : "_scale"));
    const QuantizationScheme scheme = ChooseScheme(floating, scales, shapes);
    const auto [of_codes, of_scales] = shapes(scheme);
    RequireShape(*codes_, of_codes, packed ? 4 : 1);
    const Packing in_words = scheme.bits == 4 ? Packing::kPacked4 : Packing::kPacked8;
    const Packing in_bytes = floating ? Packing::kFp8 : Packing::kInt8;
    encoding_ = &Encoding::Of(packed ? in_words : in_bytes);
    Take(name_ + "_shape");

    const PlaneForm form{.rows_sharing = GroupOf(scheme.group_outputs, outputs),
                         .columns_sharing = GroupOf(scheme.group_inputs, inputs)};
    AddScales(scales, of_scales, form);
    const NamedTensor* zeros =
        scheme.needs_zeros ? &Require(name_ + "_zero_point") : Take(name_ + "_zero_point");
    if (zeros != nullptr && !floating) AddOutputZeros(*zeros, of_scales, form);

    const bool needs_indices =
        scheme.reorders && std::ranges::all_of(config_.schemes, &QuantizationScheme::reorders);
    if (const NamedTensor* indices = needs_indices ? &Require(name_ + "_g_idx") : Take(name_ + "_g_idx")) {
      if (of_scales[1] > kMostIndexedGroups)
        FailTensor(*indices, "is for {} groups, but at most {} are supported", of_scales[1],
                   kMostIndexedGroups);
      AddGroups(*indices, of_scales[1], inputs, /*rows_sharing=*/0);
    }
  }

  // `shape` and `form` are those of the scales. Only packed codes with a scale for each output can have
  // packed zero points.
  void AddOutputZeros(const NamedTensor& zeros, Shape shape, PlaneForm form) {
    const Packing packing = *encoding_->planar();
    const bool packable = packing != Packing::kInt8 && form.rows_sharing == 1;
    const bool packed = (packable ? RequireDType(zeros, {"I8", "I32"}) : RequireDType(zeros, {"I8"})) == 1;
    form.element = packed ? PlaneElement::kCodes : PlaneElement::kSigned;
    if (packed) {
      form.rows_sharing = 32 / BitsOf(packing);
      shape[0] = CeilDiv(shape[0], form.rows_sharing);
    }
    AddPlane(PlaneRole::kZeros, zeros, shape, packed ? 4 : 1, form);
  }

  void ReadMxfp4() {
    codes_ = Take(name_ + "_blocks");
    if (codes_ == nullptr) return;
    encoding_ = &Encoding::Of(Packing::kFp4);
    const int64_t blocks = CeilDiv(wanted_.inputs, encoding_->block_width);
    RequireDType(*codes_, {"U8"});
    RequireShape(*codes_, {wanted_.outputs, blocks, encoding_->block_bytes}, 1);
    const NamedTensor& scales = Require(name_ + "_scales");
    RequireDType(scales, {"U8"});
    AddPlane(
        PlaneRole::kScales, scales, {wanted_.outputs, blocks}, 1,
        {.rows_sharing = 1, .columns_sharing = encoding_->block_width, .element = PlaneElement::kExponent});
  }

  void Replace() {
    if (const NamedTensor* own = Find(name_); own != nullptr && own != codes_)
      FailTensor(*own, "is also in the checkpoint as {}", Quoted(codes_->first));
    const Shape each = encoding_->input_major ? Shape{wanted_.inputs, wanted_.outputs}
                                              : Shape{wanted_.outputs, wanted_.inputs};
    StoredTensor joined{.file = codes_->second.file,
                        .offset = codes_->second.offset,
                        .shape = Stacked(each),
                        .dtype_name = std::string(encoding_->name),
                        .dtype = wanted_.dtype,
                        .encoding = encoding_};
    const int64_t count = wanted_.experts.value_or(1);
    // The header has one entry for a whole stack, so its charge does not cover a piece for each expert.
    if (wanted_.experts)
      checkpoint_.charge.Grow(count * int64_t{sizeof(Matrix::Range) + kPlaneRoles * sizeof(Plane)});
    joined.pieces.reserve(count);
    const int64_t matrix_bytes = encoding_->Bytes(each[0], each[1]);
    for (int64_t matrix = 0; matrix < count; ++matrix) {
      joined.pieces.push_back(
          {joined.file, joined.offset + matrix * matrix_bytes, encoding_->Rows(each[0]), planes_});
      joined.bytes += matrix_bytes;
      for (Plane& plane : planes_) {
        plane.offset += plane.bytes();
        joined.bytes += plane.bytes();
      }
    }
    for (const std::string& name : taken_) checkpoint_.tensors.erase(name);
    checkpoint_.tensors.emplace(name_, std::move(joined));
  }

  const QuantizationConfig& config_;
  const std::string& name_;
  const WantedMatrix& wanted_;
  Checkpoint& checkpoint_;
  std::vector<std::string> taken_;
  const NamedTensor* codes_ = nullptr;  // Null if the weight is not quantized.
  const Encoding* encoding_ = nullptr;
  std::vector<Plane> planes_;  // Of the first matrix.
};

}  // namespace

void JoinPlanes(const QuantizationConfig& config, const std::string& name, const WantedMatrix& wanted,
                Checkpoint& checkpoint) {
  PlaneJoiner(config, name, wanted, checkpoint).Join();
}

std::optional<std::string> FindCodes(const Checkpoint& checkpoint, const std::string& name) {
  for (const std::string& codes : {ModuleOfWeight(name) + ".qweight", name + "_packed", name + "_blocks"}) {
    if (checkpoint.tensors.contains(codes)) return codes;
  }
  return std::nullopt;
}

bool IsLeftByQuantizer(const QuantizationConfig& config, const std::string& name,
                       const StoredTensor& tensor) {
  // These would round activations or the KV cache, which keep their precision here.
  constexpr auto kEndings = std::to_array<std::string_view>(
      {".input_scale", ".input_zero_point", ".output_scale", ".output_zero_point", "activation_scale",
       ".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".q_zero_point", ".k_zero_point", ".v_zero_point"});
  using enum QuantizationMethod;
  if (config.method == kCompressedTensors || config.method == kFp8)
    return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
  // AutoGPTQ gives a bias of zeros to a layer that has none.
  const auto is_zero = [](int64_t /*index*/, uint8_t byte) { return byte == 0; };
  return config.method == kGptq && name.ends_with(".bias") && AllElements<uint8_t>(tensor, is_zero);
}

}  // namespace ballast
