#include "core/formats/model_options.h"

#include <fnmatch.h>

#include <array>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/model_files.h"
#include "core/formats/model_folder.h"

namespace ballast {
namespace {

constexpr auto kKeys = std::to_array<std::string_view>({"max_batch",
                                                        "offload",
                                                        "resident",
                                                        "pinned",
                                                        "idle_timeout",
                                                        "max_context",
                                                        "state_dtype",
                                                        "dtype",
                                                        "device",
                                                        "quantize",
                                                        "base",
                                                        "draft",
                                                        "truncate",
                                                        "chat_template",
                                                        "system",
                                                        "temperature",
                                                        "top_k",
                                                        "top_p",
                                                        "min_p",
                                                        "repetition_penalty",
                                                        "frequency_penalty",
                                                        "presence_penalty",
                                                        "seed",
                                                        "max_tokens",
                                                        "stop"});

std::optional<DType> ReadDType(const std::string& value) {
  if (Lowercase(value) == "auto") return std::nullopt;
  const std::optional<DType> dtype = ParseDType(Trimmed(value));
  if (!dtype) FailArgument("{} is not f32, f16 or bf16", Quoted(value));
  return dtype;
}

std::optional<KvType> ReadKvType(const std::string& value) {
  const std::string name = Lowercase(Trimmed(value));
  if (name == "auto") return std::nullopt;
  if (name == "int8") return KvType::kInt8;
  const std::optional<DType> dtype = ParseDType(name);
  if (!dtype) FailArgument("{} is not f32, f16, bf16 or int8", Quoted(value));
  return KvTypeOf(*dtype);
}

Quantization ReadQuantization(const std::string& value) {
  const std::string name = Lowercase(Trimmed(value));
  if (name == "int8") return Quantization::kInt8;
  if (name == "int4") return Quantization::kInt4;
  if (name != "none") FailArgument("{} is not int8, int4 or none", Quoted(value));
  return Quantization::kNone;
}

void SetDraft(ModelOptions& options, const std::string& value) {
  const std::string name = Lowercase(Trimmed(value));
  if (name == "auto") {
    options.draft = DraftKind::kAuto;
  } else if (name == "none") {
    options.draft = DraftKind::kNone;
  } else if (name == "ngram") {
    options.draft = DraftKind::kNgram;
  } else {
    options.draft = DraftKind::kModel;
    options.draft_model = Trimmed(value);
    CheckModelName(options.draft_model);
  }
}

void Set(ModelOptions& options, std::string_view key, const std::vector<std::string>& values) {
  if (options.requests.Set(key, values)) return;
  if (key == "resident") {
    options.resident = values;
    return;
  }
  const std::string& value = OnlyValue(values);
  if (key == "offload") {
    options.offload = ParseNumber(value).value_or(-1);
    if (options.offload < 0 || options.offload > 1)
      FailArgument("{} is not a share from 0 to 1", Quoted(value));
  } else if (key == "pinned") {
    options.pinned = ReadSwitch(value);
  } else if (key == "truncate") {
    options.truncate = ReadSwitch(value);
  } else if (key == "idle_timeout") {
    options.idle_timeout = ParseDuration(value);
  } else if (key == "max_context") {
    options.max_context = ParseInteger(value).value_or(0);
    if (*options.max_context < 1) FailArgument("{} is not a number of tokens above 0", Quoted(value));
  } else if (key == "max_batch") {
    options.max_batch = ParseInteger(value).value_or(0);
    if (options.max_batch < 1) FailArgument("{} is not a number of rows above 0", Quoted(value));
  } else if (key == "state_dtype") {
    options.state_dtype = ReadKvType(value);
  } else if (key == "chat_template") {
    options.chat_template = value;
  } else if (key == "dtype") {
    options.dtype = ReadDType(value);
  } else if (key == "device") {
    options.device = DeviceChoice::Parse(value);
  } else if (key == "quantize") {
    options.quantize = ReadQuantization(value);
  } else if (key == "draft") {
    SetDraft(options, value);
  } else {
    CheckModelName(value);
    options.base = value;
  }
}

void Apply(const Settings& settings, ErrorCode code, std::string_view source, ModelOptions& options) {
  for (const auto& [written, values] : settings) {
    const std::string key = KnownKey(written, kKeys);
    try {
      Set(options, key, values);
    } catch (const Error& error) {
      Fail(code, "{}option '{}': {}", source, key, error.what());
    }
  }
  if (options.pinned && options.offload > 0) {
    Fail(code, "{}'pinned' keeps every weight and 'offload' streams some; set only one", source);
  }
}

}  // namespace

ModelOptions ModelOptions::Read(const Path& folder, const Settings& overrides) {
  ModelOptions options;
  if (const Path path = folder / kOptionsFile; IdentifyFile(path)) {
    Apply(ReadSettingsFile(path, kKeys), ErrorCode::kFailedPrecondition, path.native() + ": ", options);
  }
  Apply(overrides, ErrorCode::kInvalidArgument, "", options);
  return options;
}

void ModelOptions::Check(const Settings& settings) {
  ModelOptions options;
  Apply(settings, ErrorCode::kInvalidArgument, "", options);
}

std::span<const std::string_view> ModelOptions::Keys() { return kKeys; }

bool MatchesWeight(const std::string& pattern, const std::string& weight) {
  return fnmatch(pattern.c_str(), weight.c_str(), 0) == 0 || weight.find(pattern) != std::string::npos;
}

}  // namespace ballast
