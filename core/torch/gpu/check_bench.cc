#include "core/torch/gpu/check_bench.h"

#include "core/base/log.h"

namespace ballast {

CheckBench::~CheckBench() {
  try {
    tools_.device.Record(Stream::kCompute)->Await();
  } catch (const Error& error) {
    Log(LogLevel::kDebug, "a kernel's check did not end: {}", error.what());  // It has thrown the same.
  }
}

std::vector<float> CheckBench::RandomFloats(int64_t count, float least, float most) {
  std::uniform_real_distribution<float> draw(least, most);
  std::vector<float> values(count);
  for (float& value : values) value = draw(dice_);
  return values;
}

const Buffer& CheckBench::BufferOf(std::span<const std::byte> bytes) {
  const Buffer& buffer =
      *buffers_.emplace_back(tools_.device.Allocate(std::ssize(bytes), BufferUse::kWeights));
  step_.ring().Send(bytes, buffer.data());
  return buffer;
}

BlockPtr CheckBench::NewBlock(const BlockShape& shape) {
  return blocks_.emplace_back(std::make_shared<StateBlock>(
      shape,
      memory_.Reserve(Purpose::kRuntime, Lifetime::kRequest, shape.block_charge(), tools_.device.id())));
}

// ATen rounds to bf16 at several points where a kernel does not, and may use TF32. A kernel that is broken on
// some GPU is off by far more than that. A NaN fails, and so do results that are all zero.
void CheckBench::Compare(const at::Tensor& found, const at::Tensor& expected) {
  constexpr double kTolerance = 0.03;
  step_.Flush();
  const at::Tensor wide = expected.to(at::kFloat);
  const at::Tensor close = found.to(at::kFloat).sub(wide).abs().amax().lt(wide.abs().amax().mul(kTolerance));
  agree_ = agree_.defined() ? agree_.logical_and(close) : close;
}

bool CheckBench::Verdict() { return agree_.item<bool>(); }

}  // namespace ballast
