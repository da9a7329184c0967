#include "core/formats/ollama_model.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/formats/ollama_store.h"

namespace ballast {
namespace {

constexpr std::string_view kLayerPrefix = "application/vnd.ollama.image.";
constexpr int64_t kLongestSmallLayer = kMiB;
constexpr size_t kMostGgufLayers = 64;

class ManifestReader {
 public:
  ManifestReader(const Path& manifest, WatchedFiles& watched, MemoryManager& memory)
      : manifest_(manifest),
        blobs_(OllamaStoreOf(manifest).value() / "blobs"),
        watched_(watched),
        memory_(memory),
        model_{.name = OllamaNameOf(manifest),
               .charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0)} {}

  OllamaModel Read() && {
    watched_.Watch(manifest_);
    const JsonValue manifest = JsonValue::Read(manifest_, memory_);
    if (!manifest["config"]["digest"].StringOr("").empty())
      model_.config = ReadJson(manifest["config"], "configuration");
    if (const std::string host = model_.config["remote_host"].StringOr(""); !host.empty())
      FailFile("{} is a cloud model, which runs at {}; pull one whose weights come to this machine",
               model_.name, Quoted(host));
    const std::vector<JsonValue> layers = manifest["layers"].AsList();
    const auto is_tensor = [](const JsonValue& layer) { return KindOf(layer) == "tensor"; };
    if (model_.config["model_format"].StringOr("") == "safetensors" || std::ranges::any_of(layers, is_tensor))
      FailFile(
          "{} is kept as Ollama's own safetensors layers, as its image and MLX models are, and those are not "
          "supported; pull a tag that is GGUF",
          model_.name);
    if (layers.size() > kMostGgufLayers)
      manifest["layers"].Refuse(Format("but at most {} are expected", kMostGgufLayers));
    for (const JsonValue& layer : layers) ReadLayer(layer);
    if (model_.weights.empty()) FailFile("{} has no layer of weights; {}", manifest_.native(), Remedy());
    return std::move(model_);
  }

 private:
  static std::string KindOf(const JsonValue& layer) {
    const std::string type = layer["mediaType"].String();
    return type.substr(type.starts_with(kLayerPrefix) ? kLayerPrefix.size() : 0);
  }

  std::string Remedy() const { return Format("run `ollama pull {}`, or create it again", model_.name); }

  void ReadLayer(const JsonValue& layer) {
    const std::string kind = KindOf(layer);
    if (kind == "model") {
      if (!model_.weights.empty())
        FailFile("{} has several layers of weights, which is not supported; create it from one GGUF file",
                 model_.name);
      model_.weights = WholeBlob(layer, "weights");
    } else if (kind == "template" || kind == "prompt") {
      model_.chat_template = ReadText(layer, "template");
    } else if (kind == "system") {
      model_.system = ReadText(layer, "system prompt");
    } else if (kind == "params") {
      model_.parameters = ReadJson(layer, "parameters");
    } else if (kind == "messages") {
      model_.messages = ReadJson(layer, "messages");
    } else if (kind == "adapter") {
      FailFile(
          "{} has an adapter layer, and a LoRA in GGUF is not supported; serve the adapter as PEFT saved it, "
          "with the option 'base' naming the model that this one was made from",
          model_.name);
    } else if (kind == "license") {
      model_.notes.push_back(Format("its licence is in {}", BlobOf(layer).native()));
    } else if (kind == "projector") {
      model_.notes.emplace_back("its projector is not followed: text is served, and images are refused");
    } else {
      model_.notes.push_back(Format("its layer {} is not followed", Quoted(kind)));
    }
  }

  // A digest becomes a file's name, so it may have nothing but its digits.
  Path BlobOf(const JsonValue& layer) const {
    const std::string digest = layer["digest"].String();
    const bool named = digest.starts_with("sha256:") || digest.starts_with("sha256-");
    if (!named || digest.size() != 7 + 64 ||
        digest.find_first_not_of("0123456789abcdefABCDEF", 7) != std::string::npos)
      layer["digest"].Refuse("but sha256: and 64 hexadecimal digits are expected");
    return blobs_ / ("sha256-" + digest.substr(7));
  }

  Path WholeBlob(const JsonValue& layer, std::string_view what) {
    Path path = BlobOf(layer);
    const int64_t size = layer["size"].Int(0, kSaturated);
    watched_.Watch(path);
    const std::optional<FileIdentity> found = IdentifyFile(path);
    if (!found) FailFile("{}, the {} of {}, is missing; {}", path.native(), what, model_.name, Remedy());
    if (found->size != size)
      FailFile("{}, the {} of {}, has {} bytes, but its manifest says {}; delete it and {}", path.native(),
               what, model_.name, found->size, size, Remedy());
    return path;
  }

  File SmallBlob(const JsonValue& layer, std::string_view what) {
    File file(WholeBlob(layer, what));
    if (file.size() > kLongestSmallLayer)
      FailFile("{}, the {} of {}, is longer than {}", file.path().native(), what, model_.name,
               FormatBytes(kLongestSmallLayer));
    return file;
  }

  JsonValue ReadJson(const JsonValue& layer, std::string_view what) {
    const File file = SmallBlob(layer, what);
    return JsonValue::Read(file, 0, file.size(), memory_);
  }

  std::string ReadText(const JsonValue& layer, std::string_view what) {
    const File file = SmallBlob(layer, what);
    model_.charge.Grow(file.size());
    std::string text = file.Read(0, file.size());
    if (const size_t valid = ValidUtf8Prefix(text); valid != text.size())
      FailFile("{}, the {} of {}, is not valid UTF-8, at byte {}", file.path().native(), what, model_.name,
               valid);
    return text;
  }

  const Path& manifest_;
  const Path blobs_;
  WatchedFiles& watched_;
  MemoryManager& memory_;
  OllamaModel model_;
};

}  // namespace

OllamaModel OllamaModel::Read(const Path& manifest, WatchedFiles& watched, MemoryManager& memory) {
  return ManifestReader(manifest, watched, memory).Read();
}

}  // namespace ballast
