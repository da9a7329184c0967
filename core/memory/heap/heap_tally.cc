#include "core/memory/heap/heap_tally.h"

#include <utility>

namespace ballast {
namespace {

constexpr int64_t kAllocationsPerCheck = 256;

}  // namespace

void HeapTally::Run(const Guards& guards, const std::function<void()>& call) {
  guards_ = &guards;
  stack_top_ = static_cast<const char*>(__builtin_frame_address(0));
  allocations_ = 0;
  running_ = this;
  try {
    call();
  } catch (...) {
    if (!refusal_) refusal_ = std::current_exception();
  }
  running_ = nullptr;
  if (refusal_) std::rethrow_exception(std::exchange(refusal_, nullptr));
}

bool HeapTally::Admit(int64_t bytes) {
  // A second exception, while the first unwinds the stack, would end the process.
  const auto unwinding = [] { return std::uncaught_exceptions() > 0; };
  const bool checks = ++allocations_ % kAllocationsPerCheck == 0;
  if (!refusal_ && (checks || bytes_ + bytes > covered_)) {
    running_ = nullptr;
    try {
      if (checks) guards_->check(stack_top_ - static_cast<const char*>(__builtin_frame_address(0)));
      if (bytes_ + bytes > covered_) covered_ = guards_->cover(bytes_ + bytes);
    } catch (...) {
      refusal_ = std::current_exception();
    }
    running_ = this;
  }
  if (refusal_ && !unwinding()) return false;
  bytes_ += bytes;
  return true;
}

}  // namespace ballast
