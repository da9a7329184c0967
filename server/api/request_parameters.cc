#include "server/api/request_parameters.h"

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "server/api/constraint_parameters.h"

namespace ballast {
namespace {

template <typename T>
void SetIfGiven(std::optional<T>& to, const std::optional<T>& given) {
  if (given) to = given;
}

std::optional<bool> OptionalFlag(const Field& field) {
  return field.present() ? std::optional(field.BoolOr(false)) : std::nullopt;
}

int32_t ReadTokenId(const Field& field) {
  const int64_t id = field.Integer().value_or(-1);
  if (id < 0 || !std::in_range<int32_t>(id)) field.Refuse("but it must be a token id");
  return static_cast<int32_t>(id);
}

std::vector<int32_t> ReadOneOrMoreIds(const Field& field) {
  return field.is_array() ? ReadTokenIds(field) : std::vector{ReadTokenId(field)};
}

void ReadLength(const Field& parameters, GenerateRequest& out) {
  const Field most =
      Synonym(parameters, {"max_completion_tokens", "max_tokens", "max_new_tokens", "request_output_len"});
  if (most.present()) {
    out.max_tokens = most.Integer();
  } else if (const std::optional<int64_t> count = parameters["n_predict"].Integer()) {
    // For llama.cpp, -1 is no limit and -2 is the context's.
    out.max_tokens = *count == -1 || *count == -2 ? std::nullopt : count;
  }
  SetIfGiven(out.max_length, parameters["max_length"].Integer());
  if (const Field least = Synonym(parameters, {"min_tokens", "min_new_tokens"}); least.present()) {
    out.min_tokens = least.Integer().value_or(0);
  } else if (const int64_t count = parameters["min_length"].Integer().value_or(0); count > 1) {
    out.min_tokens = count;  // TensorRT-LLM's clients send 1 for none.
  }
}

void ReadSampling(const Field& parameters, GenerateRequest& out) {
  SetIfGiven(out.sample, OptionalFlag(parameters["do_sample"]));
  SetIfGiven(out.sampling.temperature, parameters["temperature"].OptionalNumber());
  SetIfGiven(out.sampling.top_k, Synonym(parameters, {"top_k", "runtime_top_k"}).Integer());
  SetIfGiven(out.sampling.top_p, Synonym(parameters, {"top_p", "runtime_top_p"}).OptionalNumber());
  SetIfGiven(out.sampling.min_p, parameters["min_p"].OptionalNumber());
  SetIfGiven(out.sampling.repetition_penalty,
             Synonym(parameters, {"repetition_penalty", "repeat_penalty"}).OptionalNumber());
  SetIfGiven(out.sampling.frequency_penalty, parameters["frequency_penalty"].OptionalNumber());
  SetIfGiven(out.sampling.presence_penalty, parameters["presence_penalty"].OptionalNumber());
  if (const Field seed = Synonym(parameters, {"seed", "random_seed"}); seed.present()) {
    if (seed.json().is_number_unsigned()) {
      out.seed = seed.json().get<uint64_t>();
    } else if (const int64_t value = seed.Integer().value_or(-1); value == -1) {
      out.seed.reset();  // llama.cpp's clients ask for any seed in this way.
    } else {
      out.seed = static_cast<uint64_t>(value);
    }
  }
}

void ReadTokenRules(const Field& parameters, GenerateRequest& out) {
  if (const Field biases = parameters["logit_bias"]; biases.present() && !biases.json().empty()) {
    if (!biases.is_object()) biases.Refuse("but it must be an object");
    for (const auto& [key, value] : biases.json().items()) {
      const std::optional<int64_t> id = ParseInteger(key);
      if (!id || !std::in_range<int32_t>(*id)) biases[key].Refuse("but its key must be a token id");
      out.logit_bias[static_cast<int32_t>(*id)] =
          static_cast<float>(std::clamp(biases[key].NumberOr(0), -1e6, 1e6));
    }
  }
  if (const Field allowed = parameters["allowed_token_ids"]; allowed.present()) {
    out.allowed_ids = ReadOneOrMoreIds(allowed);
    if (out.allowed_ids.empty()) allowed.Refuse("but it must allow a token");
  }
}

void ReadEnds(const Field& parameters, GenerateRequest& out) {
  std::vector<std::string> stops;
  for (const std::string_view name : {"stop", "stop_sequences", "stop_strings", "stop_words"}) {
    const Field stop = parameters[name];
    if (stop.is_string()) {
      if (!stop.String().empty()) stops.push_back(stop.String());
      continue;
    }
    for (size_t i = 0; i < stop.Size(); ++i) stops.push_back(stop.At(i).String());
  }
  if (!stops.empty()) out.stops = std::move(stops);
  if (const Field ids = parameters["stop_token_ids"]; ids.present()) out.stop_ids = ReadOneOrMoreIds(ids);
  if (const Field end = Synonym(parameters, {"end_id", "eos_token_id"}); end.present()) {
    // For TensorRT-LLM, -1 is no end token.
    const bool none = !end.is_array() && end.Integer() == -1;
    out.end_ids = none ? std::vector<int32_t>() : ReadOneOrMoreIds(end);
  }
  out.ignore_eos = parameters["ignore_eos"].BoolOr(out.ignore_eos);
}

std::optional<bool> ReadTruncate(const Field& parameters) {
  const Field tokens = parameters["truncate_prompt_tokens"];
  if (tokens.Integer().value_or(-1) != -1)
    tokens.Refuse("but only -1, for the model's own limit, is implemented");
  const Field truncate = Synonym(parameters, {"truncate", "truncation"});
  if (!truncate.present()) return tokens.present() ? std::optional(true) : std::nullopt;
  if (!truncate.is_string()) return truncate.BoolOr(false);
  // Cohere's and NVIDIA's clients name the side that is cut.
  if (truncate.String() != "END" && truncate.String() != "NONE")
    truncate.Refuse("but it must be true, false, END or NONE");
  return truncate.String() == "END";
}

}  // namespace

Field Synonym(const Field& parameters, std::initializer_list<std::string_view> names) {
  const auto* given =
      std::ranges::find_if(names, [&](std::string_view name) { return parameters[name].present(); });
  return parameters[given == names.end() ? *names.begin() : *given];
}

std::vector<int32_t> ReadTokenIds(const Field& list) {
  std::vector<int32_t> ids;
  ids.reserve(list.Size());
  for (size_t i = 0; i < list.Size(); ++i) {
    const Json& id = list.json()[i];
    if (!id.is_number_unsigned() || !std::in_range<int32_t>(id.get<uint64_t>()))
      list.At(i).Refuse("but it must be a token id");
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

void ReadGenerationParameters(const Field& parameters, RequestKind kind, GenerateRequest& out) {
  RefuseUnimplemented(parameters, kind);
  SetIfGiven(out.add_special_tokens, OptionalFlag(parameters["add_special_tokens"]));
  ReadLength(parameters, out);
  ReadSampling(parameters, out);
  ReadTokenRules(parameters, out);
  ReadConstraint(parameters, out.constraint);
  ReadEnds(parameters, out);
}

void ReadEncodingParameters(const Field& parameters, RequestKind kind, EmbedRequest& out) {
  RefuseUnimplemented(parameters, kind);
  out.prompt_name = Synonym(parameters, {"prompt_name", "input_type"}).OptionalString();
  out.prompt = parameters["prompt"].OptionalString();
  out.dimensions = Synonym(parameters, {"dimensions", "output_dimension"}).Integer();
  out.truncate = ReadTruncate(parameters);
  out.add_special_tokens = parameters["add_special_tokens"].BoolOr(true);
}

}  // namespace ballast
