#include "core/formats/ollama_store.h"

#include <algorithm>
#include <array>
#include <system_error>
#include <vector>

#include "core/base/format.h"

namespace ballast {
namespace {

constexpr std::string_view kOllamaHost = "registry.ollama.ai";
constexpr std::string_view kOllamaNamespace = "library";

// The host, the namespace, the model and the tag.
using OllamaName = std::array<std::string_view, 4>;

// No part that passes can leave its folder.
bool IsOllamaNamePart(std::string_view part, size_t place) {
  constexpr std::array<std::string_view, 4> kSigns = {"-.:", "-", "-.", "-."};
  const auto is_word = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  };
  const auto allowed = [&](char c) { return is_word(c) || kSigns[place].find(c) != std::string_view::npos; };
  const size_t longest = place == 0 ? 350 : 80;
  return !part.empty() && part.size() <= longest && is_word(part[0]) && std::ranges::all_of(part, allowed);
}

std::optional<OllamaName> ParseOllamaName(std::string_view text) {
  OllamaName name = {kOllamaHost, kOllamaNamespace, "", "latest"};
  if (const size_t last = text.find_last_of(":/"); last != std::string_view::npos && text[last] == ':') {
    name[3] = text.substr(last + 1);
    text = text.substr(0, last);
  }
  size_t place = 2;
  for (; place > 0 && text.find('/') != std::string_view::npos; --place) {
    name[place] = text.substr(text.rfind('/') + 1);
    text = text.substr(0, text.rfind('/'));
  }
  name[place] = text;
  for (size_t i = 0; i < name.size(); ++i) {
    if (!IsOllamaNamePart(name[i], i)) return std::nullopt;
  }
  return name;
}

bool IsOllamaStore(const Path& folder) {
  std::error_code ignored;
  return std::filesystem::is_directory(folder / "manifests", ignored) &&
         std::filesystem::is_directory(folder / "blobs", ignored);
}

// With a `wanted` name, only those that have it, in any case of letters.
std::vector<Path> ManifestsUnder(const Path& root, const std::optional<OllamaName>& wanted) {
  const Path store = IsOllamaStore(root) ? root : root / "models";
  if (!IsOllamaStore(store)) return {};
  std::vector<Path> found = {store / "manifests"};
  for (size_t place = 0; place < std::tuple_size_v<OllamaName>; ++place) {
    std::vector<Path> inside;
    for (const Path& folder : found) {
      std::error_code error;
      for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
           entry.increment(error)) {
        const std::string part = entry->path().filename();
        if (IsOllamaNamePart(part, place) && (!wanted || Lowercase(part) == Lowercase((*wanted)[place])))
          inside.push_back(entry->path());
      }
    }
    found = std::move(inside);
  }
  std::error_code ignored;
  std::erase_if(found, [&](const Path& path) { return !std::filesystem::is_regular_file(path, ignored); });
  std::ranges::sort(found);
  return found;
}

}  // namespace

bool IsOllamaName(std::string_view name) { return ParseOllamaName(name).has_value(); }

std::optional<Path> FindOllamaModel(const Path& root, std::string_view name) {
  const std::optional<OllamaName> parts = ParseOllamaName(name);
  if (!parts) return std::nullopt;
  const std::vector<Path> manifests = ManifestsUnder(root, parts);
  if (manifests.empty()) return std::nullopt;
  // Early releases of Ollama let two names differ only in case.
  const auto exact = std::ranges::find_if(
      manifests, [&](const Path& manifest) { return ParseOllamaName(OllamaNameOf(manifest)) == parts; });
  return exact == manifests.end() ? manifests[0] : *exact;
}

std::map<std::string, Path> ListOllamaModels(const Path& root) {
  std::map<std::string, Path> models;
  for (const Path& manifest : ManifestsUnder(root, std::nullopt))
    models.try_emplace(OllamaNameOf(manifest), manifest);
  return models;
}

bool IsPartOfOllamaStore(const Path& folder) {
  const Path name = folder.filename();
  if (name == "models") return IsOllamaStore(folder);
  return (name == "manifests" || name == "blobs") && IsOllamaStore(folder.parent_path());
}

std::optional<Path> OllamaStoreOf(const Path& path) {
  const Path manifests = path.parent_path().parent_path().parent_path().parent_path();
  if (manifests.filename() != "manifests" || !IsOllamaStore(manifests.parent_path())) return std::nullopt;
  return manifests.parent_path();
}

std::string OllamaNameOf(const Path& manifest) {
  const Path model = manifest.parent_path();
  const std::string space = model.parent_path().filename();
  const std::string host = model.parent_path().parent_path().filename();
  const std::string name = Format("{}:{}", model.filename().native(), manifest.filename().native());
  if (Lowercase(host) != kOllamaHost) return Format("{}/{}/{}", host, space, name);
  return Lowercase(space) == kOllamaNamespace ? name : Format("{}/{}", space, name);
}

}  // namespace ballast
