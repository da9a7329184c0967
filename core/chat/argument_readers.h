#pragma once

#include <cstdint>
#include <memory_resource>
#include <string>
#include <string_view>

#include "core/chat/reply_cursor.h"
#include "core/chat/reply_rules.h"

// Each reader takes a call's arguments in one syntax, as they are written, and appends them to `json`. What
// it has appended never changes. If they break off, it leaves the JSON open, so that no client takes half of
// the arguments for all of them, and leaves the cursor at what it could not read.
namespace ballast {

enum class ReadProgress : uint8_t {
  kGoing,  // Call Step() again.
  kWaiting,
  kDone,
  kBroken
};

// Copies one JSON value, byte for byte. It follows only strings and brackets, to find the value's end.
class JsonCopier {
 public:
  ReadProgress Step(ReplyCursor& text, std::pmr::string& json);

 private:
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

// Python's arguments and Gemma's, from their opening bracket.
class LiteralArguments {
 public:
  explicit LiteralArguments(std::pmr::memory_resource* heap) : closers_(heap), word_(heap) {}

  ReadProgress Step(ReplyCursor& text, std::pmr::string& json);

 private:
  enum class Next : uint8_t { kItem, kKey, kColon, kValue, kComma };

  ReadProgress BeginKeyOrValue(ReplyCursor& text, std::pmr::string& json);
  ReadProgress ReadWord(ReplyCursor& text, std::pmr::string& json);
  ReadProgress ReadString(ReplyCursor& text, std::pmr::string& json);
  // The outermost brackets are the object of the arguments, whichever they are.
  bool in_object() const { return closers_.size() == 1 || closers_.back() == '}'; }
  void EndKeyOrValue() { next_ = next_ == Next::kKey ? Next::kColon : Next::kComma; }

  Next next_ = Next::kValue;
  std::pmr::string closers_;  // Of the brackets that are open.
  std::pmr::string word_;     // A key or a value that has no quotes, so far.
  std::string_view quote_;    // Of the string that is open.
  bool owes_comma_ = false;
};

// Qwen's parameters, with the tag that closes their function. The text of a value does not show its type, so
// that comes from the tool's schema. Strings are passed on as they come, and other values once they are
// whole.
class XmlArguments {
 public:
  XmlArguments(const CallableTool& tool, std::pmr::memory_resource* heap) : tool_(tool), held_(heap) {}

  ReadProgress Step(ReplyCursor& text, std::pmr::string& json);

 private:
  enum class Place : uint8_t { kStart, kBetween, kKey, kBeforeValue, kHeldValue, kString };

  ReadProgress ReadValue(ReplyCursor& text, std::pmr::string& json);
  void AddToValue(std::string_view text, std::pmr::string& json);
  void BeginString(std::pmr::string& json);
  void EndValue(std::pmr::string& json);

  const CallableTool& tool_;
  Place place_ = Place::kStart;
  std::pmr::string held_;  // A key, or a value that may not be a string.
  JsonTypes types_ = 0;    // Those that the value may have.
  bool has_parameters_ = false;
};

// It takes a few times the text's size from `heap`, whatever the text holds.
bool IsJsonText(std::string_view text, std::pmr::memory_resource* heap);
// As the inside of a JSON string.
void AppendJsonEscaped(std::string_view text, std::pmr::string& json);
// JSON's word for Python's True, False or None. Any other word is returned as it is.
std::string_view JsonWordFor(std::string_view word);

}  // namespace ballast
