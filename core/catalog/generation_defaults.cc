#include "core/catalog/generation_defaults.h"

#include <array>
#include <utility>

#include "core/base/error.h"

namespace ballast {
namespace {

constexpr int64_t kUsualTopK = 50;  // transformers'.

}  // namespace

GenerationDefaults GenerationDefaults::Read(const JsonValue& config, const JsonValue& file) {
  const JsonValue& generation = file.missing() ? config : file;
  constexpr auto kNotImplemented = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"num_beams", "1"},
      {"num_return_sequences", "1"},
      {"penalty_alpha", "0"},
      {"typical_p", "1"},
      {"epsilon_cutoff", "0"},
      {"eta_cutoff", "0"},
      {"no_repeat_ngram_size", "0"},
      {"min_length", "0"},
      {"min_new_tokens", "0"},
      {"guidance_scale", "1"},
      {"bad_words_ids", "[]"},
      {"suppress_tokens", "[]"},
      {"begin_suppress_tokens", "[]"},
      {"sequence_bias", "[]"},
      {"forced_bos_token_id", "null"},
      {"forced_eos_token_id", "null"},
      {"exponential_decay_length_penalty", "null"},
      {"encoder_repetition_penalty", "1"},
      {"encoder_no_repeat_ngram_size", "0"},
      {"top_h", "null"},
      {"token_healing", "false"},
      {"watermarking_config", "null"},
      {"dola_layers", "null"},
      {"force_words_ids", "[]"},
      {"forced_decoder_ids", "[]"},
      {"constraints", "[]"},
      {"num_beam_groups", "1"},
      {"diversity_penalty", "0"},
      {"max_time", "null"},
      {"assistant_ensemble_weight", "null"},
  });
  for (const auto& [name, neutral] : kNotImplemented) generation[name].RefuseUnless(neutral);
  if (const JsonValue cache = generation["cache_implementation"]; cache.StringOr("") == "quantized")
    cache.Refuse("which is not supported");

  constexpr int64_t kUnsetLength = 20;  // transformers' default, which older releases of it write out.
  GenerationDefaults defaults;
  const bool samples = generation["do_sample"].BoolOr(false);
  defaults.sampling = {.temperature = samples ? generation["temperature"].NumberOr(1) : 0,
                       .top_k = generation["top_k"].IntOr(samples ? kUsualTopK : 0, -1, kLargestTokenId),
                       .top_p = generation["top_p"].NumberOr(1),
                       .min_p = generation["min_p"].NumberOr(0),
                       .repetition_penalty = generation["repetition_penalty"].NumberOr(1)};
  try {
    defaults.sampling.Check();
  } catch (const Error& error) {
    generation.Refuse(Format("in which {}", error.what()));
  }
  if (const JsonValue most = generation["max_new_tokens"]; most.present()) {
    defaults.max_tokens = most.Int(1, kLargestTokenId);
  } else if (const int64_t length = generation["max_length"].IntOr(kUnsetLength, 1, kLargestTokenId);
             length != kUnsetLength) {
    defaults.max_length = length;
  }
  if (const JsonValue temperature = generation["temperature"]; temperature.present()) {
    defaults.temperature = temperature.Number();
    if (*defaults.temperature < 0) temperature.Refuse("but it must be 0 or more");
  }
  JsonValue ends = generation["eos_token_id"];
  if (!ends.present()) ends = config["eos_token_id"];
  if (!ends.present()) ends = config["text_config"]["eos_token_id"];
  for (const JsonValue& id : ends.AsList()) {
    defaults.end_tokens.push_back(static_cast<TokenId>(id.Int(-1, kLargestTokenId)));
  }
  for (const JsonValue& stop : generation["stop_strings"].AsList()) defaults.stops.push_back(stop.String());
  return defaults;
}

GenerationDefaults GenerationDefaults::ReadGguf(const JsonValue& metadata) {
  const auto key = [&](std::string_view name) { return metadata[Format("general.sampling.{}", name)]; };
  key("sequence").RefuseUnless("null");
  key("mirostat").RefuseUnless("0");
  key("xtc_probability").RefuseUnless("0");
  metadata["tokenizer.ggml.suppress_tokens"].RefuseUnless("[]");

  // The converter drops do_sample, so a file that says how to sample is taken to ask for it.
  const bool samples =
      key("temp").present() || key("top_k").present() || key("top_p").present() || key("min_p").present();
  GenerationDefaults defaults;
  const auto read = [&](std::string_view name, double& setting) {
    setting = key(name).NumberOr(setting);
    try {
      defaults.sampling.Check();
    } catch (const Error& error) {
      key(name).Refuse(Format("so {}", error.what()));
    }
  };
  defaults.sampling = {.temperature = samples ? 1.0 : 0.0,
                       .top_k = key("top_k").IntOr(samples ? kUsualTopK : 0, -1, kLargestTokenId)};
  read("temp", defaults.sampling.temperature);
  read("top_p", defaults.sampling.top_p);
  read("min_p", defaults.sampling.min_p);
  read("penalty_repeat", defaults.sampling.repetition_penalty);
  defaults.sampling.penalty_window = key("penalty_last_n").IntOr(-1, -1, kLargestTokenId);
  if (defaults.sampling.penalty_window == 0) defaults.sampling.repetition_penalty = 1;
  defaults.temperature = key("temp").OptionalNumber();
  return defaults;
}

}  // namespace ballast
