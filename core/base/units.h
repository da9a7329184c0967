#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ballast {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

using Clock = std::chrono::steady_clock;

// Reads "512MiB", "1.5 GB", "2g", "4096", or, given a `whole`, "80%". KB, MB, GB and TB are powers of 1000;
// KiB, Ki and a lone K (as in Docker) are powers of 1024. Throws kInvalidArgument.
int64_t ParseBytes(std::string_view text, std::optional<int64_t> whole = std::nullopt);

// The same, or nothing for "auto".
std::optional<int64_t> ParseBytesOrAuto(std::string_view text, int64_t whole);
std::string FormatBytes(int64_t bytes);

// Reads "30s", "500ms", "5 min", "2h", or a number of seconds. Throws kInvalidArgument.
std::chrono::milliseconds ParseDuration(std::string_view text);

// Each reads the whole of `text`, or returns nothing.
std::optional<int64_t> ParseInteger(std::string_view text);
std::optional<double> ParseNumber(std::string_view text);
std::optional<bool> ParseBool(std::string_view text);
// The same, but it throws kInvalidArgument.
bool ReadSwitch(std::string_view text);

}  // namespace ballast
