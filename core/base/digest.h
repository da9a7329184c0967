#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace ballast {

// A 128-bit hash of a series of values, for keys and checksums. It is the same in every release, since it
// names stored files.
struct Digest {
  Digest With(std::string_view bytes) const;

  template <typename T>
  Digest WithAll(std::span<const T> values) const {
    return With(std::string_view(reinterpret_cast<const char*>(values.data()), values.size_bytes()));
  }

  template <typename... T>
    requires(std::is_scalar_v<T> && ...)
  Digest WithNumbers(const T&... numbers) const {
    Digest digest = *this;
    ((digest = digest.WithAll(std::span(&numbers, 1))), ...);
    return digest;
  }

  std::string Hex() const;
  auto operator<=>(const Digest&) const = default;

  uint64_t high = 0;
  uint64_t low = 0;
};

}  // namespace ballast
