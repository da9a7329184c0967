#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/torch/kernels/arguments.h"
#include "core/torch/kernels/kernel_id.h"
#include "tests/support/fixtures.h"
#include "tests/support/host_kernels.h"

namespace ballast {

inline constexpr std::array kAllTypes = {DType::kF32, DType::kF16, DType::kBF16};

// A matrix for a kernel, amid NaNs that nothing may read or write. Its first row is aligned for wide loads.
class Table {
 public:
  // Its values are random, from `least` to `most`.
  Table(Dice& dice, DType type, int rows, int width, float least = -1, float most = 1);

  int rows() const { return rows_; }
  int width() const { return width_; }
  DType type() const { return type_; }
  gpu::Values values(int row = 0, int column = 0) { return {&bytes_[Offset(row, column)], stride_, type_}; }

  double operator()(int row, int column) const;
  void Set(int row, int column, float value) { Narrow(&value, 1, type_, &bytes_[Offset(row, column)]); }
  bool SurroundingsAreIntact() const;

 private:
  size_t Offset(int row, int column) const { return (kMargin + row * stride_ + column) * SizeOf(type_); }

  static constexpr int kMargin = 16;
  DType type_;
  int rows_, width_, stride_;
  std::vector<std::byte> bytes_;
};

// One run of some kernels, beside plain loops in f64.
class Trial {
 public:
  explicit Trial(uint32_t seed) : kernels(seed), dice(seed) {}

  template <typename Arguments>
  void Launch(gpu::KernelId kernel, const std::array<int64_t, 3>& blocks, const Arguments& arguments) {
    KernelLaunch launch{.kernel = kernel.number(), .arguments = std::as_bytes(std::span(&arguments, 1))};
    std::ranges::copy(blocks, launch.blocks.begin());
    kernels.Launch(launch);
  }

  // They may differ by the rounding to the table's type, and by 1e-5 of the largest value.
  void Expect(const Table& found, const std::function<double(int row, int column)>& expected,
              const std::string& what);
  void Expect(bool holds, const std::string& what) {
    if (!holds) faults.push_back(what);
  }

  HostKernels kernels;
  Dice dice;
  std::vector<std::string> faults;
};

struct Scenario {
  std::string name;
  std::function<void(Trial&)> run;
};

std::vector<Scenario> ProductScenarios();
std::vector<Scenario> RowScenarios();
std::vector<Scenario> AttentionScenarios();
std::vector<Scenario> RecurrenceScenarios();

double PlainSigmoid(double x);
double PlainFunction(ActivationFunction function, double x);

}  // namespace ballast
