// Writes a model folder with random weights for a config.json, in bounded memory: for benchmarks, and for the
// demo when nothing can be downloaded.

#include <fcntl.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <iostream>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/families/families.h"
#include "core/formats/model_files.h"
#include "core/formats/safetensors.h"
#include "core/os/draft_file.h"
#include "core/text/byte_level.h"

namespace ballast {
namespace {

using Json = nlohmann::json;

// Uniform in [-1, 1), and the same on every run.
float NextRandom(uint64_t& state) {
  state = state * 6364136223846793005 + 1442695040888963407;
  return static_cast<float>(static_cast<int32_t>(state >> 32)) * 0x1p-31F;
}

// Of a weight's values, which are uniform.
struct Spread {
  float middle = 0;
  float reach = 0.04F;
};

// Near where training starts each kind of weight, so that activations stay finite and states remember.
Spread SpreadOf(const WeightSpec& weight) {
  const std::string& name = weight.name;
  if (name.ends_with("A_log")) return {1.4F, 1.4F};  // Rates of decay from 1 to 16.
  if (name.ends_with("dt_bias") || name.ends_with("dt_proj.bias"))
    return {-4.6F, 2.3F};  // Steps from 0.001 to 0.1.
  if (weight.use == WeightUse::kByChannel)
    return {.reach = 0.5F};  // A convolution adds up only a few values.
  const bool factor =
      name.ends_with("weight") || name.ends_with("scale") || name.ends_with("scalar") || name.ends_with(".D");
  return {.middle = weight.use == WeightUse::kVector && factor ? 1.0F : 0.0F};
}

// A multimodal configuration may have it only for its text model.
DType ReadDType(const JsonValue& config) {
  for (const JsonValue& type : {config["dtype"], config["torch_dtype"], config["text_config"]["dtype"],
                                config["text_config"]["torch_dtype"]}) {
    if (!type.present()) continue;
    const std::optional<DType> dtype = ParseDType(type.String());
    if (!dtype) type.Refuse("which is not float32, float16 or bfloat16");
    return *dtype;
  }
  return DType::kF32;
}

void WriteWeights(const Network& network, DType dtype, const Path& path) {
  std::vector<WeightSpec> weights = network.weights;
  std::erase_if(weights, [](const WeightSpec& weight) {
    return !weight.tied_to.empty() && weight.use == WeightUse::kMatrix;
  });
  std::ranges::sort(weights, {}, &WeightSpec::name);  // As the safetensors library lays them out.

  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t end = 0;
  for (const WeightSpec& weight : weights) {
    const int64_t begin = std::exchange(end, end + ElementCount(weight.shape) * SizeOf(dtype));
    header[weight.name] = {{"dtype", std::array{"F32", "F16", "BF16"}[static_cast<size_t>(dtype)]},
                           {"shape", weight.shape},
                           {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  text.resize(RoundUp(std::ssize(text), 8), ' ');
  const uint64_t length = text.size();

  const Descriptor out(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!out) FailFile("cannot write {}: {}", path.native(), SystemMessage(errno));
  WriteAll(out.get(), std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text, path);
  uint64_t state = 1;
  std::vector<float> values;
  std::string bytes;
  for (const WeightSpec& weight : weights) {
    const Spread spread = SpreadOf(weight);
    for (int64_t left = ElementCount(weight.shape); left > 0; left -= std::ssize(values)) {
      values.resize(std::min(left, kMiB));
      for (float& value : values) value = spread.middle + spread.reach * NextRandom(state);
      bytes.resize(values.size() * SizeOf(dtype));
      Narrow(values.data(), std::ssize(values), dtype, bytes.data());
      WriteAll(out.get(), bytes, path);
    }
  }
  fsync(out.get());  // Until then its pages cannot leave the kernel's cache.
}

// Reads text byte by byte, and spells the other ids as the words a, b, ..., aa, ab, and so on.
Json MakeTokenizer(int64_t size) {
  const std::string space(ByteLevelSpelling(' '));
  Json vocabulary;
  for (int64_t id = 0; id < size; ++id) {
    std::string word;
    for (int64_t number = id - 255; number > 0; number = (number - 1) / 26)
      word.insert(0, 1, static_cast<char>('a' + (number - 1) % 26));
    vocabulary[word.empty() ? std::string(ByteLevelSpelling(static_cast<uint8_t>(id))) : space + word] = id;
  }
  const Json bytes = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", true}};
  return {{"version", "1.0"},
          {"added_tokens", Json::array()},
          {"pre_tokenizer", bytes},
          {"decoder", bytes},
          {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array({space + " a"})}}}};
}

void Synthesize(const Path& config_path, const Path& folder) {
  const File file(config_path);
  const std::string text = file.Read(0, file.size());
  const JsonValue config = JsonValue::Parse(text, config_path);
  const Network network = DescribeNetwork(config);
  const DType dtype = ReadDType(config);
  if (IdentifyFile(folder / kConfigFile)) FailFile("{} already holds a model", folder.native());

  std::filesystem::create_directories(folder);
  WriteWeights(network, dtype, folder / kWeightsFile);
  if (network.vocabulary > 256)
    WriteFileAtomically(folder / kTokenizerFile, MakeTokenizer(network.vocabulary).dump(),
                        DraftFile::kShared);
  WriteFileAtomically(folder / kConfigFile, text,
                      DraftFile::kShared);  // Last, as the mark of a whole folder.
}

}  // namespace

}  // namespace ballast

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: ballast-synth CONFIG.json FOLDER\n";
    return 2;
  }
  try {
    ballast::Synthesize(argv[1], argv[2]);
    return 0;
  } catch (...) {
    std::cerr << "ballast-synth: " << ballast::CurrentError().what() << '\n';
    return 1;
  }
}
