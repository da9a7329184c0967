#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string_view>

// Steps that many tokenizers have, as tokenizer.json writes them, for those whose files only name them.
namespace ballast {

inline constexpr std::string_view kSpaceMark = "▁";

inline constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|)"
    R"(\s+(?!\S)|\s+)";
// It keeps combining marks with their letters.
inline constexpr std::string_view kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kMistralWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The pre-tokenizer that makes a word of each match.
nlohmann::json SplitStep(std::string_view regex);
// `scheme` is "always", "first" or "never".
nlohmann::json MetaspaceStep(std::string_view scheme, bool split);
// The normalizer that writes each space as kSpaceMark.
nlohmann::json MarkSpacesStep();

// The model and the decoder of a BPE tokenizer that comes from SentencePiece.
nlohmann::json ByteFallbackModel();
nlohmann::json ByteFallbackDecoder(bool drops_first_space);

}  // namespace ballast
