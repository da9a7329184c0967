#include "tests/gpu_kernels/trial.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ballast {

Table::Table(Dice& dice, DType type, int rows, int width, float least, float most)
    : type_(type),
      rows_(rows),
      width_(width),
      stride_(width + 3),
      bytes_(Offset(rows, kMargin), std::byte{0xFF}) {
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < width; ++column)
      Set(row, column, least + (most - least) * (dice.Real() + 1) / 2);
  }
}

double Table::operator()(int row, int column) const {
  float value = 0;
  Widen(&bytes_[Offset(row, column)], type_, 1, &value);
  return value;
}

bool Table::SurroundingsAreIntact() const {
  std::vector<std::byte> rest = bytes_;
  for (int row = 0; row < rows_; ++row)
    std::fill_n(&rest[Offset(row, 0)], width_ * SizeOf(type_), std::byte{0xFF});
  return std::ranges::count(rest, std::byte{0xFF}) == std::ssize(rest);
}

void Trial::Expect(const Table& found, const std::function<double(int, int)>& expected,
                   const std::string& what) {
  const double rounding = std::array{0x1p-24, 0x1p-11, 0x1p-8}[static_cast<size_t>(found.type())];
  std::vector<double> all;
  double largest = 0;
  for (int at = 0; at < found.rows() * found.width(); ++at)
    largest = std::max(largest, std::abs(all.emplace_back(expected(at / found.width(), at % found.width()))));
  for (int at = 0; at < std::ssize(all); ++at) {
    const double value = found(at / found.width(), at % found.width());
    if (std::abs(value - all[at]) <= rounding * std::abs(all[at]) + 1e-5 * largest) continue;
    faults.push_back(
        Format("{} in {}: value {} is {}, not {}", what, NameOf(found.type()), at, value, all[at]));
    break;
  }
  Expect(largest > 0, what + ": all is 0");
  Expect(found.SurroundingsAreIntact(), what + ": it has written outside its result");
}

double PlainSigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double PlainFunction(ActivationFunction function, double x) {
  const std::array results = {
      x * PlainSigmoid(x),
      x * std::erfc(-x / std::numbers::sqrt2) / 2,
      x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2,
      x * PlainSigmoid(1.702 * x),
      std::max(x, 0.0),
      std::tanh(x),
      PlainSigmoid(x),
      x};
  return results.at(static_cast<size_t>(function));
}

}  // namespace ballast
