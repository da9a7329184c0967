#pragma once

#include <string>

namespace ballast {

// How objects and strings are spelt. The defaults are JSON's, and a tool call's arguments may have others.
// Numbers, lists, true, false and null are always as in JSON.
struct Notation {
  // An object is: open before_name NAME after_name VALUE after_value separator ... close
  std::string open = "{";
  std::string before_name = "\"";  // With any other, names have no escapes.
  std::string after_name = "\":";
  std::string after_value;
  std::string separator = ",";
  std::string close = "}";
  bool spaced = true;  // Whether JSON's usual white space is allowed. Only for JSON itself.

  std::string before_string = "\"";
  std::string after_string = "\"";
  // Without escapes a string runs to the first `after_string`, or `after_value` if that is empty.
  bool escapes = true;

  bool operator==(const Notation&) const = default;
};

}  // namespace ballast
