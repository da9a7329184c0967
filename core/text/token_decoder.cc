#include "core/text/token_decoder.h"

#include <array>
#include <charconv>
#include <utility>

#include "core/base/utf8.h"
#include "core/text/byte_level.h"
#include "core/text/pattern.h"
#include "core/text/pipeline_steps.h"
#include "core/text/text_piece.h"

namespace ballast {
namespace {

using DecoderStep = TokenDecoder::Step;

std::string Replaced(const Pattern& pattern, std::string_view text, std::string_view replacement) {
  Rewriter out({text}, std::pmr::get_default_resource());
  out.Replace(pattern, replacement);
  return std::string(out.result().text);
}

std::string FallbackByte(std::string token, bool /*first*/) {
  uint8_t byte = 0;
  const bool named = token.size() == 6 && token.starts_with("<0x") && token[5] == '>' &&
                     std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5];
  if (named) token.assign(1, static_cast<char>(byte));
  return token;
}

DecoderStep JoinWordPieces(const JsonValue& step) {
  return [prefix = step["prefix"].StringOr("##"), cleanup = step["cleanup"].BoolOr(true),
          attached = Pattern(" (?=[.?!,]|n't|'m|'s|'ve|'re)")](std::string token, bool first) {
    if (!first) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    return cleanup ? Replaced(attached, token, "") : token;
  };
}

// After Fuse it sees the whole text as one token, so only the first token loses anything.
DecoderStep Strip(const JsonValue& step, bool fused) {
  step["stop"].RefuseUnless("0");
  return [content = step["content"].String(), count = step["start"].IntOr(0, 0, 1000), fused](
             std::string token, bool first) {
    for (int64_t i = 0; i < count && (first || !fused) && token.starts_with(content); ++i) {
      token.erase(0, content.size());
    }
    return token;
  };
}

DecoderStep ReadDecoderStep(std::string_view type, const JsonValue& step, bool fused) {
  if (type == "ByteLevel") {
    return [](const std::string& token, bool /*first*/) { return ByteLevelBytes(token).value_or(token); };
  }
  if (type == "ByteFallback") return FallbackByte;
  if (type == "WordPiece") return JoinWordPieces(step);
  if (type == "Strip") return Strip(step, fused);
  if (type == "Replace") {
    return [pattern = Pattern::Read(step["pattern"]), content = step["content"].String()](
               const std::string& token, bool /*first*/) { return Replaced(pattern, token, content); };
  }
  const Metaspace metaspace(step);
  return [mark = Pattern::Literal(metaspace.mark),
          prepends = metaspace.prepend != Metaspace::Prepend::kNever](const std::string& token, bool first) {
    return Replaced(mark, token, first && prepends ? "" : " ");
  };
}

}  // namespace

TokenDecoder::TokenDecoder(const JsonValue& stage) {
  constexpr std::array<std::string_view, 7> kTypes = {"ByteLevel", "ByteFallback", "Fuse",     "Strip",
                                                      "Replace",   "Metaspace",    "WordPiece"};
  if (!stage.present()) {
    steps_.emplace_back([](const std::string& token, bool first) { return first ? token : " " + token; });
  }
  bool fused = false;
  bool raw_bytes = false;
  for (const JsonValue& step : PipelineSteps(stage, "decoders")) {
    const std::string_view type = kTypes[step["type"].OneOf(kTypes)];
    if (type == "Fuse") {
      fused = true;
      continue;
    }
    DecoderStep next = ReadDecoderStep(type, step, fused);
    if (raw_bytes && type != "Strip") {
      // Patterns need whole characters, and can match nothing in a part of one.
      next = [inner = std::move(next)](std::string token, bool first) {
        return ValidUtf8Prefix(token) == token.size() ? inner(std::move(token), first) : token;
      };
    }
    steps_.push_back(std::move(next));
    raw_bytes = raw_bytes || type.starts_with("Byte");
  }
}

std::string TokenDecoder::Decode(std::string_view token, bool first) const {
  std::string text(token);
  for (const DecoderStep& step : steps_) text = step(std::move(text), first);
  return text;
}

}  // namespace ballast
