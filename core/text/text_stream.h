#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ballast {

// Turns the bytes of generated tokens into text that is safe to send: whole UTF-8 characters, and nothing
// that may yet turn out to be the start of a stop string.
class TextStream {
 public:
  explicit TextStream(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // Returns the text that is now certain.
  std::string Add(std::string_view bytes);

  // Returns what was held back.
  std::string Finish();

  // A stop string has appeared. Neither it nor anything after it is returned.
  bool stopped() const { return stopped_; }

 private:
  std::vector<std::string> stops_;
  std::string partial_;  // The start of a character.
  std::string held_;
  bool stopped_ = false;
};

}  // namespace ballast
