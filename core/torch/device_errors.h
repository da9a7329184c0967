#pragma once

#include <utility>

namespace ballast {

// Throws the exception being handled again, as kDeviceFull if it is LibTorch's word that a GPU is out of
// memory, and without LibTorch's backtrace in any case.
[[noreturn]] void RethrowFromDevice();

template <typename Work>
auto OnDevice(Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (...) {
    RethrowFromDevice();
  }
}

}  // namespace ballast
