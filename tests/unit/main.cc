#include <gtest/gtest.h>

#include "core/base/log.h"
#include "core/loader/torch_loader.h"
#include "core/torch/metered_allocator.h"
#include "tests/support/watchdog.h"

int main(int argc, char** argv) {
  ballast::PrepareForTorch();
  ballast::InstallMeteredAllocator();
  ballast::ConfigureLog(ballast::LogLevel::kError, ballast::LogFormat::kText);
  testing::InitGoogleTest(&argc, argv);
  ballast::Watchdog::Install();
  return RUN_ALL_TESTS();
}
