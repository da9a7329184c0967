#include <gtest/gtest.h>

#include "core/base/log.h"
#include "tests/support/watchdog.h"

// As tests/unit/main.cc, with no LibTorch.
int main(int argc, char** argv) {
  ballast::ConfigureLog(ballast::LogLevel::kError, ballast::LogFormat::kText);
  testing::InitGoogleTest(&argc, argv);
  ballast::Watchdog::Install();
  return RUN_ALL_TESTS();
}
