#include "core/torch/program/weight_access.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/matmul.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/catalog/weight_layouts.h"
#include "core/cpu/cpu_product.h"
#include "core/memory/heap/heap_meter.h"
#include "core/torch/program/tensor_transfer.h"
#include "core/torch/views.h"

namespace ballast {
namespace {

// Entries lie on 64-byte boundaries, unless the archive has been packed again.
constexpr uintptr_t kWidestElement = 16;

bool Aligned(const std::byte* data, uintptr_t size) { return reinterpret_cast<uintptr_t>(data) % size == 0; }

c10::Storage StorageOver(c10::DataPtr data, int64_t bytes) {
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes), std::move(data)};
}

Rows RowsOf(const at::Tensor& matrix) {
  return {matrix.data_ptr<float>(), matrix.size(0), matrix.size(1), matrix.size(1)};
}

}  // namespace

c10::Storage WeightAccess::Fetch(const Operand::Weight& operand) {
  const int32_t index = program_.weights[operand.index].storage;
  const auto [offset, bytes] = program_.storages[index];
  const WeightId id = operand.use < 0 ? SmallWeightOf(program_, index) : operand.use;
  // Only a mapping keeps the alignment that a weight has in its file.
  const bool aligned = operand.use < 0 || weights_.gpu() != nullptr || offset % kWidestElement == 0;
  if (std::optional<WeightStore::Held> held = aligned ? weights_.Hold(id) : std::nullopt) {
    if (!held->pin) return StorageOver({held->data, device_}, bytes);
    const auto unpin = [](void* pin) {
      const HeapPause pause;  // An operator may drop the last view.
      delete static_cast<PagedWeights::Pin*>(pin);
    };
    return StorageOver({held->data, const_cast<PagedWeights::Pin*>(held->pin.release()), unpin, device_},
                       bytes);
  }

  const at::Tensor copy = at::empty({bytes}, at::TensorOptions(device_).dtype(at::kByte));
  const auto copy_slice = [&](const WeightSlice& slice) {
    copy.narrow(0, slice.first_row, slice.rows).copy_(BytesAt(slice.data, slice.rows, device_));
  };
  weights_.ForEachSlice(id, copy_slice, call_.abandoned);
  return copy.storage();
}

at::Tensor WeightAccess::Whole(const Operand::Weight& operand) {
  const ProgramWeight& weight = program_.weights[operand.index];
  Held& held = held_[weight.storage];
  c10::Storage storage(held.shared ? held.shared->lock() : nullptr);
  if (!storage) {
    storage = Fetch(operand);
    if (held.shared) shared_.erase(held.shared->_unsafe_get_target());
    held.shared = storage.getWeakStorageImpl();
    shared_[storage.unsafeGetStorageImpl()] = weight.storage;
  }
  at::Tensor tensor = at::empty({0}, at::TensorOptions(device_).dtype(ScalarTypeOf(weight.type)));
  return tensor.set_(std::move(storage), weight.storage_offset, weight.sizes, weight.strides);
}

void WeightAccess::Unshare(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.has_storage()) return;
  const auto shared = shared_.extract(tensor.storage().unsafeGetStorageImpl());
  if (!shared) return;
  const c10::Storage& storage = held_[shared.mapped()].own = tensor.storage();
  const at::Tensor copy = BytesAt(static_cast<std::byte*>(storage.mutable_data()),
                                  static_cast<int64_t>(storage.nbytes()), device_)
                              .clone();
  // In place, so that the views that exist already follow it.
  storage.set_data_ptr_noswap(copy.storage().set_data_ptr({nullptr, device_}));
}

at::Tensor WeightAccess::Multiply(const at::Tensor& x, const Operand::Weight& operand, const at::Tensor& bias,
                                  bool input_major) {
  const ProgramWeight& weight = program_.weights[operand.index];
  const at::ScalarType type = ScalarTypeOf(weight.type);
  const int64_t inputs = weight.sizes[input_major ? 0 : 1];
  const int64_t outputs = weight.sizes[input_major ? 1 : 0];
  if (x.dim() == 0 || x.size(-1) != inputs || x.scalar_type() != type)
    FailFile("weight {} does not fit its input, of shape {}", Quoted(weight.name),
             FormatShape(x.sizes().vec()));
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes.back() = outputs;
  at::Tensor y = at::empty(sizes, x.options());
  if (y.numel() == 0) return y;
  const at::Tensor in = x.reshape({-1, inputs}).contiguous();
  at::Tensor out = y.view({-1, outputs});
  if (bias.defined()) y.copy_(bias);

  const auto add = [&](int64_t first, const at::Tensor& rows) {
    const int keep = bias.defined() || (input_major && first > 0) ? 1 : 0;
    WatchHeap([&] {
      if (input_major) {
        out.addmm_(in.narrow(1, first, rows.size(0)), rows, keep);
      } else {
        out.narrow(1, first, rows.size(0)).addmm_(in, rows.t(), keep);
      }
    });
  };
  if (Written(operand)) {
    add(0, Whole(operand));
  } else if (weights_.gpu() == nullptr && type == at::kFloat) {
    CpuProduct product(RowsOf(in), RowsOf(out), Encoding::Of(DType::kF32),
                       {.input_major = input_major, .overwrite = !bias.defined()});
    const auto add_slice = [&](const WeightSlice& slice) {
      product.AddSlice(slice.first_row, slice.rows, slice.data);
    };
    weights_.ForEachSlice(operand.use, add_slice, call_.abandoned);
  } else {
    const auto add_slice = [&](const WeightSlice& slice) {
      const at::Tensor bytes =
          BytesAt(slice.data, slice.rows * program_.uses[operand.use].row_bytes, device_);
      add(slice.first_row, (Aligned(slice.data, SizeOf(weight.type)) ? bytes : bytes.clone())
                               .view(type)
                               .view({slice.rows, -1}));
    };
    weights_.ForEachSlice(operand.use, add_slice, call_.abandoned);
  }
  return y;
}

at::Tensor WeightAccess::LookUp(const at::Tensor& indices, const Operand::Weight& operand) {
  const ProgramWeight& weight = program_.weights[operand.index];
  const auto require_row = [&](int64_t index) {
    if (index < 0 || index >= weight.sizes[0])
      FailArgument("index {} is outside {}, which has rows 0 to {}", index, Quoted(weight.name),
                   weight.sizes[0] - 1);
  };
  if (Written(operand)) {
    if (indices.numel() > 0) {
      require_row(indices.min().item<int64_t>());
      require_row(indices.max().item<int64_t>());
    }
    return at::embedding(Whole(operand), indices);
  }
  const WeightReading& table = program_.uses[operand.use];
  std::vector<int64_t> sizes = indices.sizes().vec();
  sizes.push_back(weight.sizes[1]);
  at::Tensor result = at::empty(sizes, at::TensorOptions(device_).dtype(ScalarTypeOf(weight.type)));
  const at::Tensor all = indices.reshape(-1);
  const at::Tensor out = result.view(-1).view(at::kByte);

  // A few rows at a time pass through the host.
  const int64_t most = std::clamp<int64_t>(kMiB / table.row_bytes, 1, 4096);
  std::vector<int64_t> rows;
  std::vector<std::byte> staged;
  for (int64_t first = 0; first < all.numel(); first += most) {
    rows.resize(std::min(most, all.numel() - first));
    staged.resize(rows.size() * table.row_bytes);
    at::from_blob(rows.data(), {std::ssize(rows)}, at::kLong).copy_(all.narrow(0, first, std::ssize(rows)));
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      require_row(rows[i]);
      weights_.ReadStoredRow(operand.use, rows[i], &staged[i * table.row_bytes]);
    }
    out.narrow(0, first * table.row_bytes, std::ssize(staged))
        .copy_(at::from_blob(staged.data(), {std::ssize(staged)}, at::kByte));
  }
  return result;
}

}  // namespace ballast
