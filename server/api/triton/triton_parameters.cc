#include "server/api/triton/triton_parameters.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "core/base/error.h"
#include "core/base/utf8.h"
#include "server/api/request_parameters.h"

namespace ballast {
namespace {

constexpr size_t kLongestJson = 4 * kKiB;  // Parsed, this much is covered by the body's allowance.
// Longer than any parameter may be, so a text that is cut here is refused by whatever reads it.
constexpr size_t kLongestText = 17 * kKiB;

// A Triton parameter holds one plain value, and many clients send only strings. These tell what is meant.
constexpr auto kStopNames =
    std::to_array<std::string_view>({"stop", "stop_sequences", "stop_strings", "stop_words"});
constexpr auto kTextNames = std::to_array<std::string_view>(
    {"guided_json", "guided_regex", "input_type", "json_schema", "prompt", "prompt_name"});
constexpr auto kFlagNames =
    std::to_array<std::string_view>({"add_special_tokens", "do_sample", "exclude_input_in_output",
                                     "ignore_eos", "stream", "truncate", "truncation"});

// Discarded if it is not JSON.
Json ParseShallow(std::string_view text) {
  Json parsed = Json::parse(text, nullptr, false);
  // This refuses deep nesting, which copying and comparing would follow on the stack.
  if (parsed.is_structured()) MeasureJson(text);
  return parsed;
}

Json ParseObject(std::string_view text, std::string_view name) {
  if (text.size() > kLongestJson) FailArgument("'{}' is longer than {}", name, FormatBytes(kLongestJson));
  Json object = ParseShallow(text);
  if (!object.is_object()) FailArgument("'{}' is not a JSON object", name);
  return object;
}

Json ToJson(const inference::InferParameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param();
  if (parameter.has_int64_param()) return parameter.int64_param();
  if (parameter.has_uint64_param()) return parameter.uint64_param();
  if (parameter.has_double_param()) return parameter.double_param();
  if (!parameter.has_string_param()) return nullptr;
  const std::string_view text = std::string_view(parameter.string_param()).substr(0, kLongestText);
  return text.substr(0, ValidUtf8Prefix(text));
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

// The value as an HTTP request would have it.
Json Typed(std::string_view name, const Json& value) {
  const auto among = [&](std::span<const std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  if (value.is_null() || value.is_structured() || among(kTextNames)) return value;
  const std::string text = TextOf(value);
  if (const std::optional<bool> flag = ParseBool(text); flag && among(kFlagNames)) return *flag;
  if (!value.is_string()) return value;
  // TensorRT-LLM's clients send an empty text for what they leave unset. An empty `stop` is a mistake.
  if (text.empty()) return name == "stop" ? Json::array({""}) : Json();
  Json parsed = ParseShallow(text);
  if (among(kStopNames))
    return parsed.is_array() && !parsed.empty() && parsed[0].is_string() ? parsed : value;
  if (!parsed.is_discarded()) return parsed;
  if (const std::optional<double> number = ParseNumber(text)) return *number;
  if (const std::optional<bool> flag = ParseBool(text)) return *flag;
  return value;
}

Json ParametersOf(const inference::ModelInferRequest& in) {
  constexpr size_t kMostParameters = 128;
  if (in.parameters().size() > kMostParameters)
    FailArgument("the request has {} parameters, and the most is {}", in.parameters().size(),
                 kMostParameters);
  Json all = Json::object();
  size_t bytes = 0;
  for (const auto& [name, parameter] : in.parameters()) {
    if (parameter.string_param().size() > kLongestText && (name == "guided_json" || name == "json_schema"))
      FailArgument("'{}' is longer than {}, the most for a Triton parameter", name,
                   FormatBytes(kLongestText));
    if (parameter.string_param().size() > 2 * kLongestJson) {
      all[name] = ToJson(parameter);  // It is too long to parse, and may be for someone else.
      continue;
    }
    bytes += parameter.string_param().size();
    if (bytes > 2 * kLongestJson)
      FailArgument("the parameters' texts, with {}, are longer than {}", Quoted(name),
                   FormatBytes(2 * kLongestJson));
    // JSON has no form for NaN, which is to be refused and not dropped.
    const bool finite = !parameter.has_double_param() || std::isfinite(parameter.double_param());
    all[name] = finite ? Typed(name, ToJson(parameter)) : Json(std::to_string(parameter.double_param()));
  }
  return all;
}

void ApplyToGeneration(const Json& all, GenerateRequest& out) {
  const Field parameters(all);
  ReadGenerationParameters(parameters, RequestKind::kTritonGeneration, out);
  out.stream = parameters["stream"].BoolOr(true) && out.stream;
  out.echo = !parameters["exclude_input_in_output"].BoolOr(!out.echo);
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
    Json parameters = ParseObject(sampling_parameters, "sampling_parameters");
    for (const auto& [name, value] : parameters.items()) value = Typed(name, value);
    ApplyToGeneration(parameters, out);
  }
  ApplyToGeneration(ParametersOf(in), out);
}

void ApplyEncodingParameters(const inference::ModelInferRequest& in, EmbedRequest& out) {
  const Json parameters = ParametersOf(in);
  ReadEncodingParameters(Field(parameters), RequestKind::kEmbedding, out);
}

std::optional<Clock::duration> ReadTimeout(const inference::ModelInferRequest& in) {
  if (!in.parameters().contains("timeout")) return std::nullopt;
  const Json given = ToJson(in.parameters().at("timeout"));
  const double microseconds = Read("timeout", given, ParseNumber, "a number of microseconds");
  if (!(microseconds >= 0)) FailArgument("parameter 'timeout' is {}, but must be 0 or more", microseconds);
  constexpr double kForEver = 1e15;  // Much more would overflow the clock.
  if (microseconds == 0 || microseconds > kForEver) return std::nullopt;
  return std::chrono::microseconds(static_cast<int64_t>(microseconds));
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
