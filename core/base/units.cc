#include "core/base/units.h"

#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/error.h"

namespace ballast {
namespace {

template <typename T>
std::optional<T> ParseWhole(std::string_view text) {
  text = Trimmed(text);
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

struct Quantity {
  std::optional<double> amount;
  std::string unit;
};

Quantity SplitQuantity(std::string_view text) {
  text = Trimmed(text);
  const size_t split = std::min(text.find_first_not_of("0123456789."), text.size());
  return {ParseNumber(text.substr(0, split)), Lowercase(Trimmed(text.substr(split)))};
}

std::optional<double> BytesPerUnit(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "bytes") return 1;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  if (power == std::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (unit == "b") return std::pow(1000.0, power + 1);
  if (unit.empty() || unit == "i" || unit == "ib") return std::pow(1024.0, power + 1);
  return std::nullopt;
}

}  // namespace

int64_t ParseBytes(std::string_view text, std::optional<int64_t> whole) {
  const auto [amount, unit] = SplitQuantity(text);
  std::optional<double> scale = BytesPerUnit(unit);
  if (unit == "%" && whole && amount && *amount <= 100) scale = static_cast<double>(*whole) / 100;
  if (!amount || !scale || *amount * *scale >= static_cast<double>(kSaturated)) {
    FailArgument("{} is not a size; write it like 512MiB, 1.5GB or 2g{}", Quoted(text),
                 whole ? ", or as a share up to 100%" : "");
  }
  return std::llround(*amount * *scale);
}

std::optional<int64_t> ParseBytesOrAuto(std::string_view text, int64_t whole) {
  if (Lowercase(Trimmed(text)) == "auto") return std::nullopt;
  return ParseBytes(text, whole);
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < kKiB) return Format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return Format("{:.{}f} {}", value, unit >= 2 ? 2 : 1, kUnits[unit]);
}

std::chrono::milliseconds ParseDuration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 8> kUnits = {
      {{"", 1e3}, {"ms", 1}, {"s", 1e3}, {"sec", 1e3}, {"m", 6e4}, {"min", 6e4}, {"h", 36e5}, {"d", 864e5}}};
  constexpr double kTenYears = 3650 * 864e5;
  const auto [amount, unit] = SplitQuantity(text);
  for (const auto& [name, scale] : kUnits) {
    if (amount && unit == name && *amount * scale <= kTenYears) {
      return std::chrono::milliseconds(std::llround(*amount * scale));
    }
  }
  FailArgument("{} is not a duration; write it like 500ms, 30s, 5m or 2h", Quoted(text));
}

std::optional<int64_t> ParseInteger(std::string_view text) { return ParseWhole<int64_t>(text); }

std::optional<double> ParseNumber(std::string_view text) {
  const std::optional<double> value = ParseWhole<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<bool> ParseBool(std::string_view text) {
  const std::string word = Lowercase(Trimmed(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

bool ReadSwitch(std::string_view text) {
  const std::optional<bool> on = ParseBool(text);
  if (!on) FailArgument("{} is not true or false", Quoted(text));
  return *on;
}

}  // namespace ballast
