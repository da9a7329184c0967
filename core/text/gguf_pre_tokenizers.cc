#include "core/text/gguf_pre_tokenizers.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "core/base/format.h"
#include "core/text/standard_steps.h"

namespace ballast {
namespace {

constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeek3Words =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|)"
    R"(\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeek3Ideographs = R"([\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+)";
constexpr std::string_view kDeepSeekIdeographs = R"([\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+)";
constexpr std::string_view kDeepSeekPunctuation =
    R"(\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3000}-\x{3002}]+)";
// Most of the letters that have a case, but not all, so no property can stand for them.
constexpr std::string_view kDeepSeekWords =
    R"(\s?[A-Za-z\x{b5}\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{1ba}\x{1bc}-\x{1bf}\x{1c4}-\x{293})"
    R"(\x{295}-\x{2af}\x{370}-\x{373}\x{376}\x{377}\x{37b}-\x{37d}\x{37f}\x{386}\x{388}-\x{38a}\x{38c})"
    R"(\x{38e}-\x{3a1}\x{3a3}-\x{3f5}\x{3f7}-\x{481}\x{48a}-\x{52f}\x{531}-\x{556}\x{10a0}-\x{10c5})"
    R"(\x{13a0}-\x{13f5}\x{13f8}-\x{13fd}\x{1c90}-\x{1cba}\x{1cbd}-\x{1cbf}\x{1d00}-\x{1d2b})"
    R"(\x{1d6b}-\x{1d77}\x{1d79}-\x{1d9a}\x{1e00}-\x{1f15}\x{1f18}-\x{1f1d}\x{1f20}-\x{1f45})"
    R"(\x{1f48}-\x{1f4d}\x{1f50}-\x{1f57}\x{1f59}\x{1f5b}\x{1f5d}\x{1f5f}-\x{1f7d}\x{1f80}-\x{1fb4})"
    R"(\x{1fb6}-\x{1fbc}\x{1fbe}\x{1fc2}-\x{1fc4}\x{1fc6}-\x{1fcc}\x{1fd0}-\x{1fd3}\x{1fd6}-\x{1fdb})"
    R"(\x{1fe0}-\x{1fec}\x{1ff2}-\x{1ff4}\x{1ff6}-\x{1ffc}\x{2102}\x{2107}\x{210a}-\x{2113}\x{2115})"
    R"(\x{2119}-\x{211d}\x{2124}\x{2126}\x{2128}\x{212a}-\x{212d}\x{212f}-\x{2134}\x{2139}\x{213c}-\x{213f})"
    R"(\x{2145}-\x{2149}\x{214e}\x{2183}\x{2184}\x{2c00}-\x{2c7b}\x{2c7e}-\x{2ce4}\x{2ceb}-\x{2cee}\x{2cf2})"
    R"(\x{2cf3}\x{a640}-\x{a66d}\x{a680}-\x{a69b}\x{a722}-\x{a76f}\x{a771}-\x{a787}\x{a78b}-\x{a78e})"
    R"(\x{ab70}-\x{abbf}\x{fb00}-\x{fb06}\x{fb13}-\x{fb17}\x{ff21}-\x{ff3a}\x{ff41}-\x{ff5a})"
    R"(\x{10400}-\x{1044f}\x{104b0}-\x{104d3}\x{104d8}-\x{104fb}\x{10c80}-\x{10cb2}\x{10cc0}-\x{10cf2})"
    R"(\x{118a0}-\x{118df}\x{1e900}-\x{1e943}]+)";

constexpr auto kPreTokenizers = std::to_array<GgufPreTokenizer>({
    {.names = {"gpt-2", "phi-2", "roberta-bpe", "granite-docling", "mellum"}, .splits_as_gpt2 = true},
    {.names = {"modern-bert", "mpt", "olmo"}, .composes = true, .splits_as_gpt2 = true},
    {.names = {"smollm", "starcoder", "refact"}, .splits_digits = true, .splits_as_gpt2 = true},
    {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2", "midm-2.0"},
     .splits = {kLlama3Words},
     .ignores_merges = true,
     .adds_bos = true},
    // The converter gives this name to every Llama 3 tokenizer that adds no token, such as SmolLM3's.
    {.names = {"smaug-bpe"}, .splits = {kLlama3Words}, .ignores_merges = true},
    {.names = {"dbrx"}, .splits = {kLlama3Words}},
    {.names = {"qwen2", "deepseek-r1-qwen", "f2llmv2", "megrez"}, .composes = true, .splits = {kQwen2Words}},
    {.names = {"qwen35"}, .composes = true, .splits = {kQwen35Words}},
    {.names = {"gpt-4o", "granite-embed-multi-97m"}, .splits = {kGpt4oWords}, .ignores_merges = true},
    {.names = {"tekken", "pixtral"}, .splits = {kMistralWords}, .ignores_merges = true, .adds_bos = true},
    {.names = {"deepseek-llm"},
     .splits = {R"([\r\n])", kDeepSeekWords, kDeepSeekPunctuation, R"(\s+$)", kDeepSeekIdeographs},
     .splits_digits = true},
    {.names = {"deepseek-coder"},
     .splits = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekIdeographs},
     .splits_digits = true},
    {.names = {"deepseek-v3"}, .splits = {R"(\p{N}{1,3})", kDeepSeek3Ideographs, kDeepSeek3Words}},
});

// Ollama's converter writes "default" for any tokenizer that it does not know, and then chooses by the
// architecture. That is safe where all the models of one share a tokenizer.
constexpr auto kOnlyPreTokenizers = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"gptoss", "gpt-4o"},
    {"gpt-oss", "gpt-4o"},
    {"mistral3", "tekken"},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen2"},
    {"qwen3moe", "qwen2"},
    {"qwen35", "qwen35"},
    {"qwen35moe", "qwen35"},
    {"lfm2", "lfm2"},
    {"lfm2moe", "lfm2"},
    {"modern-bert", "modern-bert"},
});

}  // namespace

GgufPreTokenizer GgufPreTokenizer::Find(const JsonValue& name, std::string_view architecture) {
  std::string wanted = name.StringOr("");
  if (wanted == "default") {
    for (const auto& [owner, only] : kOnlyPreTokenizers) {
      if (owner == architecture) wanted = only;
    }
  }
  // Granite 3 has StarCoder's vocabulary, so the converter takes it for that, but does not split digits off.
  if (architecture.starts_with("granite") && (wanted == "refact" || wanted == "starcoder")) wanted = "gpt-2";
  if (wanted.empty() || wanted == "default") {
    name.Refuse(
        "so the file does not say how text is split into words; convert the model again with llama.cpp's "
        "convert_hf_to_gguf.py, or serve its safetensors");
  }
  std::vector<std::string_view> names;
  for (const GgufPreTokenizer& known : kPreTokenizers) {
    if (std::ranges::count(known.names, wanted) > 0) return known;
    std::ranges::remove_copy(known.names, std::back_inserter(names), std::string_view());
  }
  name.Refuse(Format(
      "a pre-tokenizer that is not supported; serve the model's safetensors instead. Supported are: {}",
      Joined(names)));
}

}  // namespace ballast
