#pragma once

#include <sys/mman.h>

#include <vector>

#include "core/base/dtype.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/parallel.h"
#include "core/kernels/rows.h"
#include "core/os/anonymous_buffer.h"
#include "tests/support/fixtures.h"

namespace ballast {

// Random activations, with a gap after each row.
struct RandomRows {
  RandomRows(Dice& dice, int64_t count, int64_t width, float scale = 1)
      : values(count * (width + 3)), rows{values.data(), count, width, width + 3} {
    for (float& value : values) value = scale * dice.Real();
  }
  RandomRows(const RandomRows& other) : values(other.values), rows(other.rows) { rows.data = values.data(); }

  std::vector<float> values;
  Rows rows;
};

// Bytes that end at a page which may not be read, or if `odd` one byte before it.
class GuardedBytes {
 public:
  GuardedBytes(int64_t size, bool odd) : buffer_(AnonymousBuffer::Footprint(size + 1) + 64 * kKiB) {
    std::byte* guard = buffer_.data() + buffer_.size() - 64 * kKiB;
    mprotect(guard, 64 * kKiB, PROT_NONE);
    data = guard - size - (odd ? 1 : 0);
  }

  std::byte* data;

 private:
  AnonymousBuffer buffer_;
};

// Runs a test with each instruction set that this CPU has.
class KernelTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    UseInstructionSet(GetParam());
#ifdef __SANITIZE_THREAD__
    SetComputeThreads(1);  // It cannot see OpenMP's barriers.
#else
    SetComputeThreads(2);
#endif
  }
  void TearDown() override { UseInstructionSet(AvailableInstructionSets()[0]); }

  Dice dice{1};
};

inline constexpr std::array kDTypes = {DType::kF32, DType::kF16, DType::kBF16};

inline float Rounded(float value, DType dtype) {
  float stored = 0;
  Narrow(&value, 1, dtype, &stored);
  Widen(&stored, dtype, 1, &value);
  return value;
}

}  // namespace ballast
