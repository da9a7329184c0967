#include "core/torch/device_errors.h"

#include <c10/util/Exception.h>

#include "core/base/error.h"

namespace ballast {

void RethrowFromDevice() {
  try {
    throw;
  } catch (const c10::Error& error) {
    const std::string_view message = error.what_without_backtrace();
    // The allocator has a type for it. Loading a kernel and making a cuBLAS handle have only words.
    const bool full = dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
                      message.find("out of memory") != std::string_view::npos ||
                      message.find("ALLOC_FAILED") != std::string_view::npos ||
                      message.find("CUBLAS_STATUS_NOT_INITIALIZED") != std::string_view::npos;
    if (full)
      Fail(ErrorCode::kDeviceFull,
           "the GPU's driver is out of memory; stop what else uses the GPU, or lower --vram to what it "
           "leaves");
    Fail(ErrorCode::kInternal, "{}", message.substr(0, message.find('\n')));
  }
}

}  // namespace ballast
