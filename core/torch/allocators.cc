#include "core/torch/allocators.h"

#include <dlfcn.h>

#include <algorithm>

#include "core/os/process.h"

namespace ballast {

int64_t TrimHostAllocators() {
  // Not every LibTorch is built with MKL.
  static const auto free_mkl_buffers = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "MKL_Free_Buffers"));
  const int64_t before = AnonymousBytes();
  if (free_mkl_buffers != nullptr) free_mkl_buffers();
  TrimHeap();
  return std::max<int64_t>(before - AnonymousBytes(), 0);
}

}  // namespace ballast
