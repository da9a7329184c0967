#pragma once

#include <cstring>

namespace ballast {

template <typename T>
T ReadUnaligned(const void* from) {
  T value;
  std::memcpy(static_cast<void*>(&value), from, sizeof(T));
  return value;
}

}  // namespace ballast
