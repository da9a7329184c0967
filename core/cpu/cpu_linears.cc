#include "core/cpu/cpu_linears.h"

#include <optional>
#include <vector>

#include "core/base/passing.h"
#include "core/base/units.h"
#include "core/cpu/cpu_product.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/parallel.h"

namespace ballast {
namespace {

// The most bytes of weights times tokens that a region has for each thread. Other steps, a cancellation and
// whoever needs the memory all wait for its end. Past this, a fork and a join for each slice cost nothing.
constexpr int64_t kMostWorkInRegion = 2 * kGiB;

// Multiplies by the weights of one model or adapter, without biases.
class LinearRunner {
 public:
  LinearRunner(WeightStore& weights, const Rows& x, const LinearOptions& options, Bf16Products bf16)
      : weights_(weights), x_(x), options_(options), bf16_(bf16) {}

  // Whether Run() takes both at once.
  bool GoTogether(const LinearSpec& a, const LinearSpec& b) const {
    return weights_.OrdersOf(a).inputs == weights_.OrdersOf(b).inputs &&
           (x_.count < kLeastTokensToPack || FormOf(a) == FormOf(b));
  }

  void Run(std::span<const LinearSpec> linears, std::span<const Rows> ys) const {
    // Activations are far smaller than weights, so it is they that are moved, to the stored order and back.
    const Reordering inputs = weights_.OrdersOf(linears[0]).inputs;
    RestoreRows(inputs.Inverse(), x_);
    std::vector<CpuProduct> products;
    std::vector<WeightId> ids;
    products.reserve(linears.size());
    for (size_t i = 0; i < linears.size(); ++i) {
      if (!options_.overwrite) RestoreRows(weights_.OrdersOf(linears[i]).outputs.Inverse(), ys[i]);
      products.push_back(CpuProduct(x_, ys[i], EncodingOf(linears[i]), OptionsOf(linears[i]), products));
      ids.push_back(linears[i].weight);
    }
    if (!TryInOneRegion(ids, products)) RunInTurn(ids, products);
    RestoreRows(inputs, x_);
    for (size_t i = 0; i < linears.size(); ++i) RestoreRows(weights_.OrdersOf(linears[i]).outputs, ys[i]);
  }

 private:
  const Encoding& EncodingOf(const LinearSpec& linear) const {
    return *weights_.MatrixOf(linear.weight).encoding;
  }
  CpuProduct::Options OptionsOf(const LinearSpec& linear) const {
    return {.input_major = weights_.InputMajor(linear), .overwrite = options_.overwrite, .bf16 = bf16_};
  }
  CpuProduct::InputForm FormOf(const LinearSpec& linear) const {
    return CpuProduct::FormOf(x_, EncodingOf(linear), OptionsOf(linear));
  }

  // False, with nothing done, if they are not all in memory or would take too long.
  bool TryInOneRegion(std::span<const WeightId> ids, std::span<const CpuProduct> products) const {
    int64_t bytes = 0;
    for (const WeightId id : ids) bytes += weights_.MatrixOf(id).bytes();
    if (bytes * x_.count > kMostWorkInRegion * ComputeThreads()) return false;
    StopIfAbandoned(options_.abandoned);
    const std::optional<WeightStore::Borrowed> borrowed = weights_.Borrow(ids);
    if (!borrowed) return false;
    const auto multiply = [&] {
      for (size_t i = 0; i < products.size(); ++i) {
        for (const WeightSlice& slice : borrowed->slices[i])
          products[i].AddSlice(slice.first_row, slice.rows, slice.data, slice.planes);
      }
    };
    if (ShareCount(bytes, x_.count, bytes) > 1) {
      InOneRegion(multiply);
    } else {
      multiply();
    }
    return true;
  }

  void RunInTurn(std::span<const WeightId> ids, std::span<const CpuProduct> products) const {
    for (size_t i = 0; i < ids.size(); ++i) {
      if (i > 0) LetOthersPass();
      if (ids.size() > 1 && TryInOneRegion(ids.subspan(i, 1), products.subspan(i, 1))) continue;
      const auto add = [&](const WeightSlice& slice) {
        products[i].AddSlice(slice.first_row, slice.rows, slice.data, slice.planes);
      };
      weights_.ForEachSlice(ids[i], add, options_.abandoned);
    }
  }

  WeightStore& weights_;
  const Rows x_;
  const LinearOptions& options_;
  const Bf16Products bf16_;
};

void AddAdapter(WeightStore& adapter, const AdapterFactors& factors, const Rows& x, const Rows& y) {
  const Activation narrow(x.count, factors.rank());
  LinearRunner(adapter, x, {.overwrite = true}, Bf16Products::kWidened)
      .Run({&factors.down, 1}, {&narrow.rows(), 1});
  for (float& value : std::span(narrow.rows().data, x.count * factors.rank())) value *= factors.scale;
  LinearRunner(adapter, narrow.rows(), {}, Bf16Products::kWidened).Run({&factors.up, 1}, {&y, 1});
}

}  // namespace

void MultiplyOnCpu(WeightStore& weights, std::span<const LinearSpec> linears, const Rows& x,
                   std::span<const Rows> ys, const LinearOptions& options, Bf16Products bf16) {
  const LinearRunner runner(weights, x, options, bf16);
  for (size_t first = 0, count = 0; first < linears.size(); first += count) {
    count = 1;
    while (first + count < linears.size() && runner.GoTogether(linears[first], linears[first + count]))
      ++count;
    LetOthersPass();
    runner.Run(linears.subspan(first, count), ys.subspan(first, count));
  }
  for (size_t i = 0; i < linears.size(); ++i) {
    const Rows& y = ys[i];
    ForEachAdapted(options.adapted, linears[i],
                   [&](int64_t row, int64_t count, BoundAdapter& adapter, const AdapterFactors& factors) {
                     AddAdapter(adapter.weights, factors, x.Slice(row, count), y.Slice(row, count));
                   });
    if (const float* bias = weights.Vector(linears[i].bias))
      Add(y, {const_cast<float*>(bias), y.count, y.width, 0});
  }
}

}  // namespace ballast
