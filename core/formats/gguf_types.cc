#include "core/formats/gguf_types.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "core/base/format.h"

namespace ballast {
namespace {

using NumberedName = std::pair<int64_t, std::string_view>;

constexpr auto kGgufTensorTypes = std::to_array<NumberedName>(
    {{0, "F32"},     {1, "F16"},    {2, "Q4_0"},     {3, "Q4_1"},    {6, "Q5_0"},     {7, "Q5_1"},
     {8, "Q8_0"},    {9, "Q8_1"},   {10, "Q2_K"},    {11, "Q3_K"},   {12, "Q4_K"},    {13, "Q5_K"},
     {14, "Q6_K"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"},
     {20, "IQ4_NL"}, {21, "IQ3_S"}, {22, "IQ2_S"},   {23, "IQ4_XS"}, {24, "I8"},      {25, "I16"},
     {26, "I32"},    {27, "I64"},   {28, "F64"},     {29, "IQ1_M"},  {30, "BF16"},    {34, "TQ1_0"},
     {35, "TQ2_0"},  {39, "MXFP4"}, {40, "NVFP4"},   {41, "Q1_0"},   {42, "Q2_0"},    {43, "F8_E4M3"}});

// Those that can be made of supported types alone.
constexpr auto kGgufFileTypes = std::to_array<NumberedName>({{2, "Q4_0"},
                                                             {3, "Q4_1"},
                                                             {7, "Q8_0"},
                                                             {8, "Q5_0"},
                                                             {9, "Q5_1"},
                                                             {10, "Q2_K"},
                                                             {11, "Q3_K_S"},
                                                             {12, "Q3_K_M"},
                                                             {13, "Q3_K_L"},
                                                             {14, "Q4_K_S"},
                                                             {15, "Q4_K_M"},
                                                             {16, "Q5_K_S"},
                                                             {17, "Q5_K_M"},
                                                             {18, "Q6_K"},
                                                             {21, "Q2_K_S"},
                                                             {25, "IQ4_NL"},
                                                             {30, "IQ4_XS"},
                                                             {38, "MXFP4_MOE"}});

std::string_view NameNumbered(std::span<const NumberedName> names, int64_t number) {
  const auto found = std::ranges::find(names, number, &NumberedName::first);
  return found == names.end() ? "" : found->second;
}

}  // namespace

std::string GgufTensorTypeName(int64_t type) {
  const std::string_view name = NameNumbered(kGgufTensorTypes, type);
  return name.empty() ? Format("type {}", type) : std::string(name);
}

const Encoding* GgufTensorEncoding(int64_t type) {
  const std::string_view name = NameNumbered(kGgufTensorTypes, type);
  if (const std::optional<DType> dtype = ParseDType(name)) return &Encoding::Of(*dtype);
  const auto* shape = std::ranges::find(kBlockShapes, name, &BlockTypeShape::name);
  return shape == kBlockShapes.end() ? nullptr : &Encoding::Of(shape->type);
}

std::string SupportedGgufTensorTypes() {
  std::vector<std::string_view> names;
  for (const auto& [type, name] : kGgufTensorTypes) {
    if (GgufTensorEncoding(type) != nullptr) names.push_back(name);
  }
  return Joined(names);
}

std::string_view GgufFileTypeName(int64_t type) { return NameNumbered(kGgufFileTypes, type); }

}  // namespace ballast
