#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ballast {

// Turns the bytes of generated tokens into text that is safe to send: whole UTF-8 characters, and nothing
// that may yet turn out to be the start of a stop string.
class TextStream {
 public:
  // If it `cleans_spaces`, it drops those before punctuation, as transformers' clean_up_tokenization does.
  explicit TextStream(std::vector<std::string> stops, bool cleans_spaces = false);

  // Returns the text that is now certain.
  std::string Add(std::string_view bytes);

  // The same for a special token. It counts toward the stop strings that contain it, but is never returned.
  std::string AddSpecial(std::string_view spelling);
  // While this is on, a stop string that is completed counts as any other text.
  void IgnoreStops(bool on) { ignores_stops_ = on; }
  // Returns what was held back.
  std::string Finish();

  // A stop string has appeared. Neither it nor anything after it is returned.
  bool stopped() const { return stop_.has_value(); }
  // That string, or nothing.
  std::string_view stop() const { return stop_ ? std::string_view(stops_[*stop_]) : ""; }

 private:
  // Replaces one phrase in a stream of text.
  struct Rewrite {
    std::string Pass(std::string_view text, bool last);

    std::string_view from;
    std::string_view to;
    std::string held;
  };

  // Passes whole characters through the rewrites, to `held_`.
  void Hold(std::string text, bool last);
  std::string TakeCertain();
  // Removes the start of `held_`, and returns it without its special tokens.
  std::string Take(size_t size);

  std::vector<Rewrite> rewrites_;
  std::vector<std::string> stops_;
  std::string partial_;  // The start of a character.
  std::string held_;
  std::vector<bool> special_;  // For each byte of `held_`.
  bool ignores_stops_ = false;
  size_t ignored_ = 0;          // No stop string ends within so many bytes of `held_`.
  std::optional<size_t> stop_;  // Which has appeared.
};

}  // namespace ballast
