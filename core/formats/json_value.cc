#include "core/formats/json_value.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/utf8.h"
#include "core/formats/json_cursor-inl.h"

namespace ballast {
namespace {

constexpr std::string_view kInfinity = "Infinity";
constexpr std::string_view kNearlyInfinity = "1.0e+308";  // As long, so that messages keep their columns.

// Printing and comparing a document recurse, so its depth is bounded before it is built. Returns
// where it has a bare Infinity, which is not JSON, but is how Python writes it.
std::vector<size_t> Survey(std::string_view text, std::string_view source) {
  std::vector<size_t> infinities;
  constexpr int kDeepest = 64;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++i;
    } else if (text.substr(i).starts_with(kInfinity)) {
      infinities.push_back(i);
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kDeepest) {
      FailFile("{} is nested more than {} deep", source, kDeepest);
    }
  }
  return infinities;
}

}  // namespace

template class JsonCursor<JsonValue, nlohmann::json>;

struct JsonValue::Document {
  Reservation charge;
  nlohmann::json root;
  std::string source;
};

JsonValue::JsonValue(nlohmann::json&& document, std::string source, Reservation charge)
    : document_(std::make_shared<Document>(std::move(charge), std::move(document), std::move(source))) {
  value_ = &document_->root;
}

JsonValue JsonValue::Parse(std::string_view text, std::string source, Reservation charge) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    FailFile("{} is in UTF-16; save it as UTF-8", source);
  }
  std::string mended;
  for (const size_t at : Survey(text, source)) {
    if (mended.empty()) text = mended = text;
    std::ranges::copy(kNearlyInfinity, &mended[at]);
  }
  nlohmann::json document;
  try {
    document = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view what = error.what();
    FailFile("{} is not valid JSON: {}", source, RepairUtf8(what.substr(what.find("] ") + 2, 200)));
  }
  return {std::move(document), std::move(source), std::move(charge)};
}

JsonValue JsonValue::Read(const File& file, int64_t offset, int64_t bytes, MemoryManager& memory) {
  Reservation charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, SaturatingMul(bytes, kExpansion));
  return Parse(file.Read(offset, bytes), file.path(), std::move(charge));
}

JsonValue JsonValue::Read(const Path& path, MemoryManager& memory) {
  const File file(path);
  file.RefuseLfsPointer();
  JsonValue value = Read(file, 0, file.size(), memory);
  if (!value.present()) value.Refuse("but a document is expected");
  return value;
}

int64_t JsonValue::charged_bytes() const { return document_->charge.bytes(); }

int64_t JsonValue::Int(int64_t least, int64_t most) const {
  if (present() && value_->is_number_integer()) {
    const bool huge =
        value_->is_number_unsigned() && value_->get<uint64_t>() > std::numeric_limits<int64_t>::max();
    const auto value = value_->get<int64_t>();
    if (!huge && value >= least && value <= most) return value;
  }
  Expect(Format("a whole number from {} to {}", least, most));
}

double JsonValue::PositiveOr(double fallback) const {
  const double value = NumberOr(fallback);
  if (value <= 0) Expect("a number above 0");
  return value;
}

std::vector<JsonValue> JsonValue::Items() const {
  if (!is_array()) Expect("a list");
  constexpr size_t kMostItems = 1 << 15;  // The handles are not in the document's charge.
  if (value_->size() > kMostItems) Refuse(Format("but at most {} items are expected", kMostItems));
  std::vector<JsonValue> items;
  items.reserve(value_->size());
  for (size_t i = 0; i < value_->size(); ++i) items.push_back(At(i));
  return items;
}

std::vector<JsonValue> JsonValue::AsList() const {
  if (!present()) return {};
  return is_array() ? Items() : std::vector{*this};
}

std::vector<std::pair<std::string, JsonValue>> JsonValue::Members() const {
  if (!present() || !value_->is_object()) Expect("an object");
  std::vector<std::pair<std::string, JsonValue>> members;
  members.reserve(value_->size());
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    members.emplace_back(member.key(), (*this)[member.key()]);
  }
  return members;
}

size_t JsonValue::OneOf(std::span<const std::string_view> supported) const {
  const auto found = std::ranges::find(supported, String());
  if (found == supported.end()) Refuse("which is not supported; supported are: " + Joined(supported));
  return found - supported.begin();
}

void JsonValue::RefuseUnless(std::string_view neutral) const {
  if (!present() || *value_ == nlohmann::json::parse(neutral)) return;
  Refuse(neutral == "null" ? "which is not supported"
                           : Format("which is not supported; only {} is", neutral));
}

std::string JsonValue::Expecting(std::string_view what) { return Format("but {} is expected", what); }

void JsonValue::Refuse(std::string_view problem) const {
  constexpr size_t kLongest = 80;
  std::string found =
      missing() ? "missing" : value_->dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  if (found.size() > kLongest) found = found.substr(0, kLongest) + "...";
  FailFile("{}: {} is {}, {}", document_ ? document_->source : "JSON",
           name_.empty() ? "the content" : Quoted(name_), found, problem);
}

}  // namespace ballast
