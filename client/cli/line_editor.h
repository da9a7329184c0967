#pragma once

#include <memory>
#include <optional>
#include <string>

namespace ballast {

// Reads lines from standard input: on a terminal with editing and history, and else as they are. While it
// lives, Ctrl-C does not end the program. One exists at a time.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();

  bool interactive() const { return state_ != nullptr; }
  // Nothing at the end of the input. Ctrl-C drops the line, and gives an empty one. Earlier presses are
  // forgotten.
  std::optional<std::string> Read(const char* prompt);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ballast
