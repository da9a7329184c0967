#pragma once

#include <compare>
#include <cstdint>
#include <memory>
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

// A checksum of bytes that come a piece at a time. It does not depend on where they are cut.
class RunningDigest {
 public:
  RunningDigest();
  void Add(std::string_view bytes);
  Digest Finish() const;

 private:
  std::unique_ptr<void, void (*)(void*)> state_;
};

}  // namespace ballast
