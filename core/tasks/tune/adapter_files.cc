#include "core/tasks/tune/adapter_files.h"

#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/catalog/adapter.h"
#include "core/formats/safetensors.h"
#include "core/os/draft_file.h"

namespace ballast {
namespace {

constexpr std::string_view kFormatVersion = "1";
constexpr const char* kMetadataChecksumKey = "metadata_checksum";
constexpr std::array kParts = {"parameters", "first_moments", "second_moments"};

std::string_view BytesOf(std::span<const float> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

std::string ChecksumOf(const TrainedAdapter& adapter, std::string_view step) {
  return Digest().With(BytesOf(adapter.state())).With(step).Hex();
}

// Of all the entries but itself.
std::string MetadataChecksum(const TuningTerms& metadata) {
  Digest digest;
  for (const auto& [name, value] : metadata) {
    if (name != kMetadataChecksumKey) digest = digest.With(name).With(value);
  }
  return digest.Hex();
}

void WriteTensors(const Path& path, const std::string& header, std::span<const float> values) {
  DraftFile file(path);
  file.Append(header);
  file.Append(BytesOf(values));
  file.Flush();
  file.Commit();
}

}  // namespace

int64_t CheckpointBytes(const AdapterLayout& layout) { return 12 * layout.parameters + 4 * kKiB; }

int64_t PeftFolderBytes(const AdapterLayout& layout) {
  return 4 * layout.parameters + 400 * std::ssize(layout.modules) + 4 * kKiB;
}

void WriteCheckpoint(const Path& path, const TrainedAdapter& adapter, int64_t step,
                     const TuningTerms& terms) {
  TuningTerms metadata = terms;
  metadata["format_version"] = kFormatVersion;
  metadata["step"] = std::to_string(step);
  metadata["checksum"] = ChecksumOf(adapter, metadata["step"]);
  metadata[kMetadataChecksumKey] = MetadataChecksum(metadata);
  std::vector<std::pair<std::string, Shape>> tensors;
  tensors.reserve(kParts.size());
  for (const char* name : kParts) tensors.emplace_back(name, Shape{adapter.layout().parameters});
  WriteTensors(path, SafetensorsHeader(tensors, metadata), adapter.state());
}

int64_t ReadCheckpoint(const Path& path, const TrainedAdapter& adapter, const TuningTerms& terms,
                       MemoryManager& memory) {
  constexpr std::string_view kAdvice = "start again with overwrite";
  Checkpoint stored = Checkpoint::OpenFile(path, memory);
  if (stored.metadata["format_version"] != kFormatVersion)
    FailFile("{} is damaged, or from a later release of Ballast; {}", path.native(), kAdvice);
  if (const auto checksum = stored.metadata.find(kMetadataChecksumKey);
      checksum != stored.metadata.end() && checksum->second != MetadataChecksum(stored.metadata))
    FailFile("{} is damaged; {}", path.native(), kAdvice);
  for (const auto& [name, value] : terms) {
    if (stored.metadata[name] == value) continue;
    if (name == "data")
      FailFile("the checkpoint was made with other data, or another seq_len; give the same, or {}", kAdvice);
    FailFile("the checkpoint was made with {} {}, not {}; give the same, or {}", name,
             Quoted(stored.metadata[name]), Quoted(value), kAdvice);
  }
  const int64_t count = adapter.layout().parameters;
  for (int64_t part = 0; const char* name : kParts) {
    const StoredTensor& tensor = stored.tensors[name];
    if (tensor.bytes != 4 * count) FailFile("{} is damaged; {}", path.native(), kAdvice);
    tensor.file->Read(tensor.offset, tensor.bytes, &adapter.state()[count * part++]);
  }
  if (stored.metadata["checksum"] != ChecksumOf(adapter, stored.metadata["step"]))
    FailFile("{} is damaged; {}", path.native(), kAdvice);
  return ParseInteger(stored.metadata["step"]).value_or(0);
}

void WritePeftFolder(const Path& folder, const TrainedAdapter& adapter, const std::string& base,
                     double alpha) {
  const AdapterLayout& layout = adapter.layout();
  std::vector<std::pair<std::string, Shape>> tensors;
  for (const AdapterLayout::Module& module : layout.modules) {
    tensors.emplace_back(FactorName(module.name, false), Shape{layout.rank, module.linear.inputs});
    tensors.emplace_back(FactorName(module.name, true), Shape{module.linear.outputs, layout.rank});
  }
  const nlohmann::json config = {{"peft_type", "LORA"},
                                 {"task_type", "CAUSAL_LM"},
                                 {"base_model_name_or_path", base},
                                 {"r", layout.rank},
                                 {"lora_alpha", alpha},
                                 {"lora_dropout", 0.0},
                                 {"bias", "none"},
                                 {"target_modules", layout.kinds},
                                 {"fan_in_fan_out", layout.modules[0].linear.input_major},
                                 {"inference_mode", true}};
  RunningDigest content;
  content.Add(BytesOf(adapter.parameters()));
  std::error_code reported_below;
  std::filesystem::create_directories(folder, reported_below);
  WriteTensors(folder / kAdapterWeightsFile,
               SafetensorsHeader(tensors, {{"format", "pt"},
                                           {std::string(kAdapterChecksumKey), content.Finish().Hex()},
                                           {std::string(kAdapterAlphaKey), Format("{}", alpha)}}),
               adapter.parameters());
  WriteFileAtomically(folder / kAdapterConfigFile, config.dump(2) + "\n");
}

}  // namespace ballast
