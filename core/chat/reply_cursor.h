#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

namespace ballast {

// A place in a reply that is still being written. Its readers leave no more than a few dozen bytes unread
// while they wait, which keeps their work linear.
class ReplyCursor {
 public:
  static constexpr std::string_view kSpaces = " \t\r\n";

  // Ordered, so that std::max gives whether either of two matches.
  enum class Match : uint8_t { kNo, kNotYet, kYes };

  // `last` if no more text will come.
  ReplyCursor(std::string_view text, bool last) : rest_(text), last_(last) {}

  std::string_view rest() const { return rest_; }
  bool empty() const { return rest_.empty(); }
  bool last() const { return last_; }
  bool waits() const { return empty() && !last_; }
  bool ended() const { return empty() && last_; }
  // Zero if it is empty.
  char front() const { return empty() ? '\0' : rest_.front(); }

  Match Peek(std::string_view mark) const {
    if (rest_.starts_with(mark)) return Match::kYes;
    return !last_ && mark.starts_with(rest_) ? Match::kNotYet : Match::kNo;
  }

  Match PeekAny(std::span<const std::string_view> marks) const {
    Match best = Match::kNo;
    for (const std::string_view mark : marks) best = std::max(best, Peek(mark));
    return best;
  }

  // Passes the mark if it is there.
  Match Pass(std::string_view mark) {
    const Match match = Peek(mark);
    if (match == Match::kYes) Take(mark.size());
    return match;
  }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view TakeSpaces() { return Take(rest_.find_first_not_of(kSpaces)); }
  // For a copy that looks ahead.
  void PassFewSpaces() { Take(std::min<size_t>(rest_.find_first_not_of(kSpaces), 32)); }
  std::string_view TakeUntilOneOf(std::string_view bytes) { return Take(rest_.find_first_of(bytes)); }

  // Stops where one of the marks is, or may yet be.
  std::string_view TakeUntil(std::span<const std::string_view> marks) {
    ReplyCursor ahead = *this;
    while (!ahead.empty() && ahead.PeekAny(marks) == Match::kNo) ahead.Take(1);
    return Take(rest_.size() - ahead.rest_.size());
  }

 private:
  std::string_view rest_;
  bool last_;
};

}  // namespace ballast
