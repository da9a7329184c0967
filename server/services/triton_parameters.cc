#include "server/services/triton_parameters.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/base/error.h"

namespace ballast {
namespace {

using Json = nlohmann::json;

constexpr size_t kLongestJson = 4 * kKiB;  // Parsed, this much is covered by the body's allowance.

// Parameters of other servers and of transformers, each with the value at which it changes nothing.
constexpr auto kUnimplemented =
    std::to_array<std::pair<std::string_view, double>>({{"length_penalty", 1},
                                                        {"typical_p", 1},
                                                        {"n", 1},
                                                        {"best_of", 1},
                                                        {"num_beams", 1},
                                                        {"beam_width", 1},
                                                        {"use_beam_search", 0},
                                                        {"min_tokens", 0},
                                                        {"min_length", 0},
                                                        {"min_new_tokens", 0},
                                                        {"no_repeat_ngram_size", 0},
                                                        {"logit_bias", 0},
                                                        {"bad_words", 0},
                                                        {"stop_token_ids", 0},
                                                        {"stop_words", 0},
                                                        {"include_stop_str_in_output", 0},
                                                        {"skip_special_tokens", 1},
                                                        {"logprobs", 0},
                                                        {"echo", 0},
                                                        {"lora_name", 0}});

Json ParseObject(std::string_view text, std::string_view name) {
  if (text.size() > kLongestJson) FailArgument("'{}' is longer than {}", name, FormatBytes(kLongestJson));
  Json object = Json::parse(text, nullptr, false);
  if (!object.is_object()) FailArgument("'{}' is not a JSON object", name);
  return object;
}

Json ToJson(const inference::InferParameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param();
  if (parameter.has_int64_param()) return parameter.int64_param();
  if (parameter.has_uint64_param()) return parameter.uint64_param();
  if (parameter.has_double_param()) return parameter.double_param();
  if (parameter.has_string_param()) return parameter.string_param().substr(0, kLongestJson);
  return nullptr;
}

// Many clients send numbers as strings, so every value is read through its text.
std::string TextOf(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

template <typename T>
T Read(const std::string& name, const Json& value, std::optional<T> (*parse)(std::string_view),
       std::string_view expected) {
  const std::optional<T> result = parse(TextOf(value));
  if (!result) FailArgument("parameter '{}' is {}, but must be {}", name, Quoted(TextOf(value)), expected);
  return *result;
}

int64_t ReadInteger(const std::string& name, const Json& value) {
  if (value.is_number_float() && std::abs(value.get<double>()) < 1e15 &&
      std::trunc(value.get<double>()) == value.get<double>())
    return value.get<int64_t>();
  return Read(name, value, ParseInteger, "a whole number");
}

// One string, or a list, which a request parameter can only give as JSON text.
std::vector<std::string> ReadStops(const Json& value) {
  Json stops = value;
  if (value.is_string()) {
    stops = Json::parse(value.get_ref<const std::string&>(), nullptr, false);
    if (!stops.is_array() || stops.empty() || !stops[0].is_string()) return {value.get<std::string>()};
  }
  if (!stops.is_array() || !std::ranges::all_of(stops, &Json::is_string))
    FailArgument("parameter 'stop' must be a string or a list of strings");
  return stops.get<std::vector<std::string>>();
}

bool IsNeutral(const Json& value, double neutral) {
  if (value.is_structured()) return value.empty();
  const std::string text = TextOf(value);
  return text.empty() || ParseNumber(text) == neutral || ParseBool(text) == (neutral != 0);
}

void Apply(const std::string& name, const Json& value, GenerateRequest& out) {
  if (value.is_null()) return;
  const auto number = [&] { return Read(name, value, ParseNumber, "a number"); };
  if (name == "max_tokens" || name == "max_new_tokens") {
    out.max_tokens = ReadInteger(name, value);
  } else if (name == "temperature") {
    out.temperature = number();
  } else if (name == "top_k") {
    const int64_t top_k = ReadInteger(name, value);
    out.top_k = top_k == -1 ? 0 : top_k;  // vLLM's way to turn it off.
  } else if (name == "top_p") {
    out.top_p = number();
  } else if (name == "min_p") {
    out.min_p = number();
  } else if (name == "repetition_penalty") {
    out.repetition_penalty = number();
  } else if (name == "frequency_penalty") {
    out.frequency_penalty = number();
  } else if (name == "presence_penalty") {
    out.presence_penalty = number();
  } else if (name == "seed") {
    out.seed =
        value.is_number_unsigned() ? value.get<uint64_t>() : static_cast<uint64_t>(ReadInteger(name, value));
  } else if (name == "stop") {
    out.stops = ReadStops(value);
  } else if (name == "ignore_eos") {
    out.ignore_eos = Read(name, value, ParseBool, "true or false");
  } else if (const auto* found =
                 std::ranges::find(kUnimplemented, name, [](const auto& entry) { return entry.first; });
             found != kUnimplemented.end() && !IsNeutral(value, found->second)) {
    FailArgument("parameter '{}' would change the answer, and is not implemented", name);
  }
}

void AddOption(const std::string& key, const Json& value, Settings& options) {
  std::vector<std::string>& values = options[key];
  if (value.is_object() && value.contains("string_value")) {
    values.push_back(TextOf(value["string_value"]));
  } else {
    for (const Json& item : value) values.push_back(TextOf(item));  // A lone value is a list of one.
  }
}

void AddConfig(std::string_view text, Settings& options) {
  const Json config = ParseObject(text, "config");
  for (const auto& [key, value] : config.items()) {
    if (key == "parameters" && value.is_object()) {
      for (const auto& [name, parameter] : value.items()) AddOption(name, parameter, options);
    } else if (key != "name" && key != "backend" && key != "platform") {
      AddOption(key, value, options);
    }
  }
}

}  // namespace

void ApplyGenerationParameters(const inference::ModelInferRequest& in, std::string_view sampling_parameters,
                               GenerateRequest& out) {
  if (!sampling_parameters.empty()) {
    const Json parameters = ParseObject(sampling_parameters, "sampling_parameters");
    for (const auto& [name, value] : parameters.items()) Apply(name, value, out);
  }
  for (const auto& [name, parameter] : in.parameters()) {
    // JSON has no form for NaN, which is to be refused and not dropped.
    const bool finite = !parameter.has_double_param() || std::isfinite(parameter.double_param());
    Apply(name, finite ? ToJson(parameter) : Json(std::to_string(parameter.double_param())), out);
  }
}

std::optional<ConversationTurn> ReadTurn(const inference::ModelInferRequest& in) {
  const auto value = [&](const char* name) {
    return in.parameters().contains(name) ? ToJson(in.parameters().at(name)) : Json();
  };
  const auto flag = [&](const char* name) {
    return !value(name).is_null() && Read(name, value(name), ParseBool, "true or false");
  };
  const Json id = value("sequence_id");
  if (id.is_boolean() || id.is_number_float())
    FailArgument("parameter 'sequence_id' must be a whole number or a string");
  ConversationTurn turn{id.is_null() || id == 0 ? "" : TextOf(id), flag("sequence_start"),
                        flag("sequence_end")};
  if (!turn.id.empty()) return turn;
  if (turn.start || turn.end)
    FailArgument(
        "parameters 'sequence_start' and 'sequence_end' need a 'sequence_id' that is not 0 or empty");
  return std::nullopt;
}

Settings ReadLoadOptions(const inference::RepositoryModelLoadRequest& in) {
  Settings options;
  for (const auto& [key, parameter] : in.parameters()) {
    if (key.starts_with("file:") || parameter.has_bytes_param()) {
      FailArgument("a load call cannot carry files; put them in a folder, and give its `path` in the config");
    }
    if (key == "config") {
      AddConfig(parameter.string_param(), options);
    } else if (parameter.has_string_param()) {
      options[key].push_back(parameter.string_param());
    } else {
      options[key].push_back(parameter.has_bool_param() ? Json(parameter.bool_param()).dump()
                                                        : std::to_string(parameter.int64_param()));
    }
  }
  return options;
}

}  // namespace ballast
