#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace ballast {

// A grammar in XGrammar's EBNF, written a rule at a time. It throws kInvalidArgument once it is too large,
// and from then on.
class Ebnf {
 public:
  // The expression for exactly this UTF-8 text.
  static std::string Literal(std::string_view text);
  // The body that matches any of these expressions, of which there is at least one.
  static std::string Either(std::span<const std::string> expressions);

  Ebnf() = default;
  // `charge` is told of more bytes before the writing takes them, and may throw.
  explicit Ebnf(std::function<void(int64_t)> charge) : charge_(std::move(charge)) {}

  // The name of a rule with this body. Equal bodies share a rule, which is then compiled once.
  std::string Rule(const std::string& body);
  // Likewise, for any number of the `steps` and then `exit`. XGrammar has a quick way with this form.
  std::string Loop(std::span<const std::string> steps, std::string_view exit);
  // For a rule that refers to itself: take a name, and define it later.
  std::string NewName();
  void Define(std::string_view name, std::string_view body);
  // The rule that is defined under this fixed name, by whichever caller comes first.
  std::string Shared(const std::string& name, std::string_view body);

  // Counts memory that a writer is about to take, or work of about that size. A short schema can unfold into
  // a vast grammar, so this sum is what bounds both the memory and the time.
  void Spend(int64_t bytes);

  // The whole grammar, whose rule `root` has this body.
  std::string Finish(std::string_view root) &&;

 private:
  std::function<void(int64_t)> charge_;
  int64_t spent_ = 0;
  int64_t charged_ = 0;
  std::string text_;
  std::unordered_map<std::string, std::string> names_;  // By body, or by fixed name.
  int64_t next_ = 0;
};

}  // namespace ballast
