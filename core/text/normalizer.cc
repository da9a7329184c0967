#include "core/text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/utf8.h"
#include "core/text/character_map.h"
#include "core/text/pattern.h"

namespace ballast {
namespace {

using NormalizerStep = Normalizer::Step;

// Calls visit(code, bytes) for each character.
template <typename Visit>
void ForEachChar(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const Utf8Char next = FirstChar(text);
    visit(next.code, text.substr(0, next.size));
    text.remove_prefix(next.size);
  }
}

// How many characters one decomposes into.
int64_t DecomposedSize(int32_t code, utf8proc_option_t flags) {
  std::array<int32_t, 18> parts{};  // U+FDFA has the most.
  return utf8proc_decompose_char(code, parts.data(), parts.size(), flags, nullptr);
}

// Appends a normal form of the source. The two decompose into the same number of characters, so each of the
// form's is matched with the source's by counting those.
void PutNormalForm(std::string_view form, utf8proc_option_t flags, Rewriter& out) {
  std::string_view rest = out.source();
  int64_t used = 0;  // Of the decomposition of `rest`.
  ForEachChar(form, [&](int32_t code, std::string_view bytes) {
    for (Utf8Char next = FirstChar(rest); next.size < rest.size(); next = FirstChar(rest)) {
      const int64_t size = DecomposedSize(next.code, flags);
      if (used < size) break;
      used -= size;
      rest.remove_prefix(next.size);
    }
    out.Put(bytes, rest);
    used += DecomposedSize(code, flags);
  });
}

NormalizerStep UnicodeForm(int options) {
  return [flags = static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE)](Rewriter& out) {
    const std::string_view text = out.source();
    if (std::ranges::all_of(text, [](char c) { return static_cast<uint8_t>(c) < 0x80; })) {
      out.Keep(text);
      return;
    }
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    const auto count = utf8proc_decompose(bytes, std::ssize(text), nullptr, 0, flags);
    std::pmr::vector<int32_t> codes(count + 1, out.heap());
    utf8proc_decompose(bytes, std::ssize(text), codes.data(), count, flags);
    const std::string_view form(reinterpret_cast<const char*>(codes.data()),
                                utf8proc_reencode(codes.data(), count, flags));
    if (out.traces()) {
      PutNormalForm(form, flags, out);
    } else {
      out.Put(form, text);
    }
  };
}

// Drops combining marks: all three kinds, or only those that take no space.
NormalizerStep DropMarks(bool all) {
  return [all](Rewriter& out) {
    ForEachChar(out.source(), [&](int32_t code, std::string_view bytes) {
      const utf8proc_category_t kind = utf8proc_category(code);
      const bool spacing = kind == UTF8PROC_CATEGORY_MC || kind == UTF8PROC_CATEGORY_ME;
      if (kind != UTF8PROC_CATEGORY_MN && !(all && spacing)) out.Keep(bytes);
    });
  };
}

void CleanText(Rewriter& out) {
  ForEachChar(out.source(), [&](int32_t code, std::string_view bytes) {
    const utf8proc_category_t kind = utf8proc_category(code);
    const bool control =
        kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CF || kind == UTF8PROC_CATEGORY_CO;
    if (code == 0xfffd || (control && code != '\t' && code != '\n' && code != '\r')) return;
    out.Put(IsWhiteSpace(code) ? " " : bytes, bytes);
  });
}

std::string LowerCaseOf(int32_t code) {
  constexpr int32_t kDottedCapitalI = 0x130;  // The one letter whose lower case is two characters.
  return code == kDottedCapitalI ? "i\u0307" : EncodeUtf8(utf8proc_tolower(code));
}

void LowerTheCase(Rewriter& out) {
  ForEachChar(out.source(), [&](int32_t code, std::string_view bytes) { out.Put(LowerCaseOf(code), bytes); });
}

void IsolateIdeographs(Rewriter& out) {
  constexpr std::array<std::array<int32_t, 2>, 7> kRanges = {{{0x3400, 0x4dbf},
                                                              {0x4e00, 0x9fff},
                                                              {0xf900, 0xfaff},
                                                              {0x20000, 0x2a6df},
                                                              {0x2a700, 0x2b81f},
                                                              {0x2b920, 0x2ceaf},
                                                              {0x2f800, 0x2fa1f}}};
  ForEachChar(out.source(), [&](int32_t code, std::string_view bytes) {
    if (std::ranges::any_of(kRanges,
                            [&](const auto& range) { return code >= range[0] && code <= range[1]; })) {
      out.Put(" " + std::string(bytes) + " ", bytes);
    } else {
      out.Keep(bytes);
    }
  });
}

void AddBertSteps(const JsonValue& step, std::vector<NormalizerStep>& steps) {
  const bool lowercase = step["lowercase"].BoolOr(true);
  if (step["clean_text"].BoolOr(true)) steps.emplace_back(CleanText);
  if (step["handle_chinese_chars"].BoolOr(true)) steps.emplace_back(IsolateIdeographs);
  if (step["strip_accents"].BoolOr(lowercase)) {
    steps.push_back(UnicodeForm(UTF8PROC_DECOMPOSE));
    steps.push_back(DropMarks(false));
  }
  if (lowercase) steps.emplace_back(LowerTheCase);
}

NormalizerStep ReadStep(std::string_view type, const JsonValue& step) {
  if (type.starts_with("NF")) {
    return UnicodeForm((type.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                       (type[2] == 'K' ? UTF8PROC_COMPAT : 0));
  }
  if (type == "Precompiled") {
    return [map = CharacterMap(step["precompiled_charsmap"])](Rewriter& out) { map.Apply(out); };
  }
  if (type == "Lowercase") return LowerTheCase;
  if (type == "StripAccents") return DropMarks(true);
  if (type == "Prepend") {
    return [prefix = step["prepend"].String()](Rewriter& out) {
      if (!out.source().empty()) out.Put(prefix, out.source());
      out.Keep(out.source());
    };
  }
  if (type == "Replace") {
    return [pattern = Pattern::Read(step["pattern"]), content = step["content"].String()](Rewriter& out) {
      out.Replace(pattern, content);
    };
  }
  return [left = step["strip_left"].Bool(), right = step["strip_right"].Bool()](Rewriter& out) {
    std::string_view text = out.source();
    if (left) text.remove_prefix(LeadingSpace(text));
    if (right) text.remove_suffix(TrailingSpace(text));
    out.Keep(text);
  };
}

}  // namespace

void AppendLowercase(std::string_view text, std::pmr::string& out) {
  ForEachChar(text, [&](int32_t code, std::string_view /*bytes*/) { out += LowerCaseOf(code); });
}

Normalizer::Normalizer(std::span<const JsonValue> steps) {
  constexpr std::array<std::string_view, 11> kTypes = {
      "Precompiled", "BertNormalizer", "NFC",     "NFD",     "NFKC", "NFKD",
      "Lowercase",   "StripAccents",   "Prepend", "Replace", "Strip"};
  for (const JsonValue& step : steps) {
    const std::string_view type = kTypes[step["type"].OneOf(kTypes)];
    if (type == "BertNormalizer") {
      AddBertSteps(step, steps_);
    } else {
      lowercases_ = lowercases_ || type == "Lowercase";
      steps_.push_back(ReadStep(type, step));
    }
  }
}

void Normalizer::LowercaseFirst() {
  if (!lowercases_) steps_.insert(steps_.begin(), LowerTheCase);
}

bool Normalizer::Apply(TextPiece piece, std::pmr::memory_resource* heap, const PieceSink& sink) const {
  Rewriter done(piece, heap);
  for (const NormalizerStep& step : steps_) {
    Rewriter next(piece, heap);
    next.Reserve();
    step(next);
    std::swap(done, next);
    piece = done.result();
  }
  return sink(piece);
}

}  // namespace ballast
