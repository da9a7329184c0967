#include "core/torch/library_buffers.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include "core/base/units.h"

namespace ballast {
namespace {

// What malloc has handed out, in whole MiB.
int64_t Held() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.hblkhd + heap.uordblks) / kMiB;
}

TEST(LibraryBuffers, AreKeptOnlyWhileAskedAndNeverOutnumberThoseInUse) {
  auto* const allocate = static_cast<void* (**)(size_t)>(dlsym(RTLD_DEFAULT, "i_malloc"));
  auto* const release = static_cast<void (**)(void*)>(dlsym(RTLD_DEFAULT, "i_free"));
  if (allocate == nullptr) GTEST_SKIP() << "this LibTorch has no MKL to hook";
  const int64_t before = Held();
  const auto use = [&](int64_t mebibytes) {
    (*release)((*allocate)(mebibytes* kMiB));
    return static_cast<double>(Held() - before);
  };
  EXPECT_NEAR(use(40), 0, 1);
  {
    const KeptLibraryBuffers buffers;
    EXPECT_NEAR(use(40), 40, 1);
    EXPECT_NEAR(use(10), 40, 1);
    EXPECT_NEAR(use(60), 60, 1);
  }
  EXPECT_NEAR(use(40), 0, 1);
}

}  // namespace
}  // namespace ballast
