#include "core/formats/json_field.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/formats/json_cursor-inl.h"

namespace ballast {
namespace {

constexpr size_t kDeepestField = 64;
constexpr int64_t kMostMembers = 1024;  // Each is searched for among those before it.
constexpr int64_t kItemBytes = 48;      // In a list that grows by doubling.
constexpr int64_t kKeptItemBytes = 16;  // A token id, or what a number gains when it is written again.
constexpr int64_t kOwnNodeBytes = 128;  // More, for a string, a list or an object.

// The index of its closing quote.
size_t EndOfString(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
  return at;
}

}  // namespace

JsonCost MeasureJson(std::string_view text, std::string_view what) {
  if (const size_t valid = ValidUtf8Prefix(text); valid != text.size())
    FailArgument("{} is not valid UTF-8, at byte {}", what, valid);
  std::array<int64_t, kDeepestField + 1> members{};
  size_t depth = 0;
  int64_t items = 0;
  int64_t nodes = 0;
  size_t longest = 0;
  size_t run_start = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      // The parser keeps what it has read since the last string or number began.
      const size_t start = at;
      at = EndOfString(text, at);
      longest = std::max(longest, at - std::exchange(run_start, start));
    } else if (c >= '0' && c <= '9' && at > 0 && (text[at - 1] == ',' || text[at - 1] == ' ')) {
      longest = std::max(longest, at - std::exchange(run_start, at));
    } else if (c == '[' || c == '{') {
      if (depth == kDeepestField) FailArgument("{} is nested more than {} deep", what, kDeepestField);
      members[++depth] = 0;
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    } else if (c == ':' && ++members[depth] > kMostMembers) {
      FailArgument("an object in {} has more than {} members", what, kMostMembers);
    }
    if (c == ',') ++items;
    if (c == '"' || c == '[' || c == '{') ++nodes;
  }
  const int64_t size = std::ssize(text);
  // The parser has two buffers, which grow by doubling, beside the text and its strings.
  const auto buffers = 4 * static_cast<int64_t>(std::max(longest, text.size() - run_start));
  return {.parsing = 2 * size + buffers + items * kItemBytes + nodes * kOwnNodeBytes,
          .kept = 2 * kKiB + size + size / 4 + items * kKeptItemBytes + nodes * kOwnNodeBytes};
}

std::string Dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

template class JsonCursor<Field, Json>;

std::string Field::Expecting(std::string_view what) { return Format("but it must be {}", what); }

std::optional<int64_t> Field::Integer() const {
  const std::optional<double> number = OptionalNumber();
  if (!number) return std::nullopt;
  const bool exact = value_->is_number_integer() &&
                     (!value_->is_number_unsigned() || std::in_range<int64_t>(value_->get<uint64_t>()));
  if (!exact && (std::trunc(*number) != *number || std::abs(*number) > 1e15)) Expect("a whole number");
  return value_->get<int64_t>();
}

std::string Field::ObjectText() const {
  if (present() && !is_object()) Expect("an object");
  return present() ? Dump(*value_) : "";
}

void Field::Refuse(std::string_view problem) const {
  const std::string found = !present()    ? "missing"
                            : is_array()  ? Format("a list of {}", value_->size())
                            : is_object() ? "an object"
                            : is_string() ? Quoted(String())
                                          : Dump(*value_);
  FailArgument("{} is {}, {}", Quoted(name_), found, problem);
}

}  // namespace ballast
