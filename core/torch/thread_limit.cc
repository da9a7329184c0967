#include "core/torch/thread_limit.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>

#include <algorithm>

#include "core/base/passing.h"
#include "core/kernels/parallel.h"

namespace ballast {

// Asking LibTorch also has it set this thread up, which would otherwise undo the limit at the first operator.
ThreadLimit::ThreadLimit(int most) : whole_(at::get_num_threads()), limited_(std::min(most, whole_)) {
  Use(limited_);
}

ThreadLimit::~ThreadLimit() { Use(whole_); }

void ThreadLimit::LetOthersPass() const {
  Use(whole_);
  ballast::LetOthersPass();
  Use(limited_);
}

void ThreadLimit::Use(int threads) const {
  if (limited_ == whole_) return;
  SetComputeThreads(threads);
  // MKL has a count of its own. Not every LibTorch is built with it.
  static const auto set_mkl =
      reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "MKL_Set_Num_Threads_Local"));
  if (set_mkl != nullptr) set_mkl(threads);
}

}  // namespace ballast
