// Intel's matrix unit: eight registers of 16 rows of 64 bytes. It is written in assembly, since Highway
// has no target for it. Only code that has checked UsesAmx() may run it.

#pragma once

#ifdef __x86_64__

#include <array>
#include <cstdint>

namespace ballast::amx {

inline constexpr int64_t kRows = 16;

// Gives the thread's registers their full size, and releases them after, since oneDNN sets its own shapes.
class Registers {
 public:
  Registers() {
    struct alignas(64) Shapes {
      std::array<uint8_t, 16> palette = {1};
      std::array<uint16_t, 16> bytes = {64, 64, 64, 64, 64, 64, 64, 64};
      std::array<uint8_t, 16> rows = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Shapes kShapes;
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
  }
  Registers(const Registers&) = delete;
  Registers& operator=(const Registers&) = delete;
  ~Registers() { asm volatile("tilerelease"); }
};

template <int kRegister>
void Zero() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kRegister));
}

template <int kRegister>
void Load(const void* from, int64_t row_bytes) {
  asm volatile("tileloadd (%1,%2), %%tmm%c0" : : "i"(kRegister), "r"(from), "r"(row_bytes) : "memory");
}

template <int kRegister>
void Store(void* to, int64_t row_bytes) {
  asm volatile("tilestored %%tmm%c0, (%1,%2)" : : "i"(kRegister), "r"(to), "r"(row_bytes) : "memory");
}

// sums[m][n] += a[m][k] * b[k][n], where each element of a and b is a pair of bf16.
template <int kSums, int kA, int kB>
void AddProducts() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
}

}  // namespace ballast::amx

#endif
