#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <string>

namespace ballast {

// Tests wait on events, so a fault can make one wait for ever. This ends the program then, and names the
// test.
class Watchdog final : public testing::EmptyTestEventListener {
 public:
  static void Install() {
    std::signal(SIGALRM, [](int /*signal*/) {
      std::ignore = write(STDERR_FILENO, last_words.data(), last_words.size());
      _exit(1);
    });
    testing::UnitTest::GetInstance()->listeners().Append(new Watchdog);
  }

 private:
  static constexpr unsigned kSeconds = 300;

  void OnTestStart(const testing::TestInfo& test) override {
    last_words = std::string(test.test_suite_name()) + "." + test.name() + " has not ended\n";
    alarm(kSeconds);
  }

  static inline std::string last_words;
};

}  // namespace ballast
