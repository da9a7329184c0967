#include <gtest/gtest.h>

#include "core/base/log.h"

// As tests/unit/main.cc, with no LibTorch.
int main(int argc, char** argv) {
  ballast::ConfigureLog(ballast::LogLevel::kError, ballast::LogFormat::kText);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
