#include "core/formats/gguf_names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <optional>
#include <set>

#include "core/base/format.h"
#include "core/base/units.h"

namespace ballast {
namespace {

// Four bits lose little and are what most repositories recommend. After them come more bits, and then fewer.
constexpr auto kPreferredQuantizations = std::to_array<std::string_view>(
    {"Q4_K_M", "Q4_K",   "Q4_K_S", "UD-Q4_K_XL", "Q4_0",   "MXFP4",  "MXFP4_MOE", "IQ4_XS", "IQ4_NL",
     "Q4_1",   "Q5_K_M", "Q5_K_S", "Q5_0",       "Q5_1",   "Q6_K",   "Q8_0",      "BF16",   "F16",
     "FP16",   "F32",    "FP32",   "Q3_K_L",     "Q3_K_M", "Q3_K_S", "Q2_K"});

bool IsDecimalDigit(char c) { return c >= '0' && c <= '9'; }

// The total of a stem that ends as -00001-of-00003 does.
std::optional<int64_t> ShardTotal(std::string_view stem) {
  constexpr std::string_view kForm = "-00000-of-00000";
  constexpr int64_t kMostShards = 1024;
  if (stem.size() <= kForm.size()) return std::nullopt;
  const std::string_view end = stem.substr(stem.size() - kForm.size());
  const auto fits = [](char form, char c) { return form == '0' ? IsDecimalDigit(c) : form == c; };
  if (!std::ranges::equal(kForm, end, fits)) return std::nullopt;
  const int64_t total = ParseInteger(end.substr(end.rfind('-') + 1)).value_or(0);
  return total >= 1 && total <= kMostShards ? std::optional(total) : std::nullopt;
}

Path ShardNumbered(const Path& file, int64_t number, int64_t total) {
  return file.parent_path() /
         Format("{}-{:05}-of-{:05}{}", GgufStem(file), number, total, file.extension().native());
}

bool IsQuantizationName(std::string_view word) {
  constexpr auto kFloats =
      std::to_array<std::string_view>({"F16", "FP16", "BF16", "F32", "FP32", "MXFP4", "MXFP4_MOE", "NVFP4"});
  if (std::ranges::count(kFloats, word) > 0) return true;
  if (word.starts_with("IQ") || word.starts_with("TQ")) word.remove_prefix(1);
  return word.size() >= 2 && word[0] == 'Q' && IsDecimalDigit(word[1]) &&
         (word.size() == 2 || word[2] == '_');
}

// What is published beside a model in the same format, and is none by itself.
bool IsCompanionFile(const Path& file) {
  const std::string stem = Lowercase(GgufStem(file));
  constexpr auto kPrefixes = std::to_array<std::string_view>({".", "mtp-", "eagle3-", "dflash-"});
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return stem.starts_with(prefix); }) ||
         stem.find("mmproj") != std::string::npos ||
         (stem.find("imatrix") != std::string::npos && QuantizationIn(stem).empty());
}

template <typename Wanted>
std::vector<GgufModel> GgufsWhere(std::span<const GgufModel> models, const Wanted& wanted) {
  std::vector<GgufModel> found;
  std::ranges::copy_if(models, std::back_inserter(found), wanted);
  return found;
}

}  // namespace

bool IsGgufName(const Path& file) { return Lowercase(file.extension().native()) == ".gguf"; }

std::string GgufStem(const Path& file) {
  std::string stem = file.stem();
  if (ShardTotal(stem)) stem.resize(stem.rfind('-', stem.rfind("-of-") - 1));
  return stem;
}

std::vector<Path> GgufShards(const Path& file) {
  const std::optional<int64_t> total = ShardTotal(file.stem().native());
  if (!total) return {file};
  std::vector<Path> shards;
  for (int64_t number = 1; number <= *total; ++number) shards.push_back(ShardNumbered(file, number, *total));
  return shards;
}

Path FirstGgufShard(const Path& file) {
  const std::optional<int64_t> total = ShardTotal(file.stem().native());
  return total ? ShardNumbered(file, 1, *total) : file;
}

// The last one counts: a name may also say what the file was made from.
std::string QuantizationIn(std::string_view name) {
  constexpr std::string_view kBetweenWords = "-. ";
  std::string capitals(name);
  for (char& c : capitals) c = static_cast<char>(std::toupper(static_cast<uint8_t>(c)));
  const std::string_view text = capitals;
  for (size_t at = text.size(); at-- > 0;) {
    if (at > 0 && text[at - 1] != '_' && kBetweenWords.find(text[at - 1]) == std::string_view::npos) continue;
    const std::string_view word = text.substr(at, text.find_first_of(kBetweenWords, at) - at);
    if (!IsQuantizationName(word)) continue;
    const bool dynamic =
        Format("-{}", text.substr(0, at)).ends_with("-UD-") || text.substr(0, at).ends_with(".UD-");
    return Format("{}{}", dynamic ? "UD-" : "", word);
  }
  return "";
}

std::vector<GgufModel> GgufModelsAmong(std::vector<Path> files) {
  std::erase_if(files, [](const Path& file) { return !IsGgufName(file) || IsCompanionFile(file); });
  // Of a model that is there twice, the shorter path counts: one file before shards, a folder before its own.
  std::ranges::sort(files, {},
                    [](const Path& file) { return std::pair(file.native().size(), file.native()); });
  std::vector<GgufModel> models;
  std::set<std::pair<std::string, std::string>> seen;
  std::map<std::string, int> counts;
  for (const Path& file : files) {
    const std::string stem = GgufStem(file);
    std::string quantization = QuantizationIn(stem);
    if (quantization.empty()) quantization = QuantizationIn(file.parent_path().filename().native());
    if (!seen.emplace(stem, quantization).second) continue;
    ++counts[quantization];
    models.push_back({.tag = stem, .quantization = quantization, .file = FirstGgufShard(file)});
  }
  for (GgufModel& model : models) {
    if (!model.quantization.empty() && counts[model.quantization] == 1) model.tag = model.quantization;
  }
  std::ranges::sort(models, {}, &GgufModel::tag);
  return models;
}

std::vector<GgufModel> MatchGgufs(std::span<const GgufModel> models, std::string_view tag) {
  std::vector<GgufModel> found;
  if (tag.empty()) {
    if (models.size() == 1) return {models[0]};
    for (const std::string_view preferred : kPreferredQuantizations) {
      const auto model = std::ranges::find(models, preferred, &GgufModel::tag);
      if (model != models.end()) found.push_back(*model);
    }
    return found;
  }
  const std::string wanted = Lowercase(tag);
  found = GgufsWhere(models, [&](const GgufModel& model) { return Lowercase(model.tag) == wanted; });
  if (found.empty()) {
    found = GgufsWhere(models, [&](const GgufModel& model) {
      return Lowercase(model.tag) == "ud-" + wanted || Lowercase(GgufStem(model.file)) == wanted ||
             Lowercase(model.file.filename().native()) == wanted;
    });
  }
  if (found.size() > 1) std::erase_if(found, [&](const GgufModel& model) { return model.tag != tag; });
  return found;
}

std::string TagsOf(std::span<const GgufModel> models) {
  constexpr size_t kMostNamed = 40;
  std::vector<std::string_view> tags;
  for (const GgufModel& model : models.first(std::min(models.size(), kMostNamed))) tags.push_back(model.tag);
  if (models.size() > kMostNamed) tags.emplace_back("...");
  return Printable(Joined(tags));
}

TaggedName TaggedName::Parse(std::string_view name) {
  for (const std::string_view host :
       {"hf.co/", "huggingface.co/", "https://hf.co/", "https://huggingface.co/"}) {
    if (Lowercase(name.substr(0, host.size())) == host) name.remove_prefix(host.size());
  }
  const size_t colon = name.rfind(':');
  if (colon == std::string_view::npos) return {.repository = std::string(name)};
  const std::string_view tag = name.substr(colon + 1);
  return {.repository = std::string(name.substr(0, colon)), .tag = std::string(tag == "latest" ? "" : tag)};
}

}  // namespace ballast
