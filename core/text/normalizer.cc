#include "core/text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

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

NormalizerStep UnicodeForm(int options) {
  return [flags = static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE)](std::string_view text,
                                                                             std::pmr::string& out) {
    if (std::ranges::all_of(text, [](char c) { return static_cast<uint8_t>(c) < 0x80; })) {
      out = text;
      return;
    }
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    const auto count = utf8proc_decompose(bytes, std::ssize(text), nullptr, 0, flags);
    std::pmr::vector<int32_t> codes(count + 1, out.get_allocator());
    utf8proc_decompose(bytes, std::ssize(text), codes.data(), count, flags);
    out.assign(reinterpret_cast<const char*>(codes.data()), utf8proc_reencode(codes.data(), count, flags));
  };
}

// Drops combining marks: all three kinds, or only those that take no space.
NormalizerStep DropMarks(bool all) {
  return [all](std::string_view text, std::pmr::string& out) {
    ForEachChar(text, [&](int32_t code, std::string_view bytes) {
      const utf8proc_category_t kind = utf8proc_category(code);
      const bool spacing = kind == UTF8PROC_CATEGORY_MC || kind == UTF8PROC_CATEGORY_ME;
      if (kind != UTF8PROC_CATEGORY_MN && !(all && spacing)) out += bytes;
    });
  };
}

void CleanText(std::string_view text, std::pmr::string& out) {
  ForEachChar(text, [&](int32_t code, std::string_view bytes) {
    const utf8proc_category_t kind = utf8proc_category(code);
    const bool control =
        kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CF || kind == UTF8PROC_CATEGORY_CO;
    if (code == 0xfffd || (control && code != '\t' && code != '\n' && code != '\r')) return;
    out += IsWhiteSpace(code) ? " " : bytes;
  });
}

void IsolateIdeographs(std::string_view text, std::pmr::string& out) {
  constexpr std::array<std::array<int32_t, 2>, 7> kRanges = {{{0x3400, 0x4dbf},
                                                              {0x4e00, 0x9fff},
                                                              {0xf900, 0xfaff},
                                                              {0x20000, 0x2a6df},
                                                              {0x2a700, 0x2b81f},
                                                              {0x2b920, 0x2ceaf},
                                                              {0x2f800, 0x2fa1f}}};
  ForEachChar(text, [&](int32_t code, std::string_view bytes) {
    if (std::ranges::any_of(kRanges,
                            [&](const auto& range) { return code >= range[0] && code <= range[1]; })) {
      out.append(" ").append(bytes).append(" ");
    } else {
      out += bytes;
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
  if (lowercase) steps.emplace_back(AppendLowercase);
}

NormalizerStep ReadStep(std::string_view type, const JsonValue& step) {
  if (type.starts_with("NF")) {
    return UnicodeForm((type.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                       (type[2] == 'K' ? UTF8PROC_COMPAT : 0));
  }
  if (type == "Precompiled") {
    return [map = CharacterMap(step["precompiled_charsmap"])](std::string_view text, std::pmr::string& out) {
      map.Apply(text, out);
    };
  }
  if (type == "Lowercase") return AppendLowercase;
  if (type == "StripAccents") return DropMarks(true);
  if (type == "Prepend") {
    return [prefix = step["prepend"].String()](std::string_view text, std::pmr::string& out) {
      if (!text.empty()) out.append(prefix).append(text);
    };
  }
  if (type == "Replace") {
    return [pattern = Pattern::Read(step["pattern"]), content = step["content"].String()](
               std::string_view text, std::pmr::string& out) {
      pattern.Replace(text, content, out, out.get_allocator().resource());
    };
  }
  return [left = step["strip_left"].Bool(), right = step["strip_right"].Bool()](std::string_view text,
                                                                                std::pmr::string& out) {
    if (left) text.remove_prefix(LeadingSpace(text));
    if (right) text.remove_suffix(TrailingSpace(text));
    out = text;
  };
}

}  // namespace

void AppendLowercase(std::string_view text, std::pmr::string& out) {
  constexpr int32_t kDottedCapitalI = 0x130;  // The one letter whose lower case is two characters.
  ForEachChar(text, [&](int32_t code, std::string_view /*bytes*/) {
    out += code == kDottedCapitalI ? "i\u0307" : EncodeUtf8(utf8proc_tolower(code));
  });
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
  if (!lowercases_) steps_.insert(steps_.begin(), AppendLowercase);
}

std::string_view Normalizer::Apply(std::string_view text, std::pmr::string& storage) const {
  for (const NormalizerStep& step : steps_) {
    std::pmr::string next(storage.get_allocator());
    next.reserve(text.size());
    step(text, next);
    storage.swap(next);
    text = storage;
  }
  return text;
}

}  // namespace ballast
