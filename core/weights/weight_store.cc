#include "core/weights/weight_store.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/base/error.h"
#include "core/weights/device_experts.h"
#include "core/weights/host_experts.h"

namespace ballast {
namespace {

size_t ExtentCount(const Matrix& matrix) {
  size_t count = 0;
  for (const Matrix::Range& range : matrix.ranges) count += range.planes.size() + 1;
  return count;
}

// The fractions that stream even when there is room. Experts are the first to, since a token reads few of
// them.
struct Offloaded {
  explicit Offloaded(const WeightLayout& layout) : dense(layout.offload) {
    double dense_bytes = 0;
    double expert_bytes = 0;
    for (const WeightEntry& weight : layout.weights) {
      const auto bytes = static_cast<double>(weight.stays ? 0 : weight.matrix.bytes());
      if (weight.reading == ReadMode::kStreamed) dense_bytes += bytes;
      if (weight.reading == ReadMode::kByExpert) expert_bytes += bytes;
    }
    if (expert_bytes == 0) return;
    const double bytes = layout.offload * (dense_bytes + expert_bytes);
    experts = std::min(bytes / expert_bytes, 1.0);
    dense = bytes > expert_bytes ? (bytes - expert_bytes) / dense_bytes : 0;
  }

  double dense = 0;
  double experts = 0;
};

}  // namespace

WeightStore::Pass::Pass(WeightStore& store, const PassOptions& options) {
  const std::vector<WeightEntry>& weights = store.layout_.weights;
  const auto on_demand = [](const WeightEntry& weight) { return weight.reading == ReadMode::kOnDemand; };
  if (!store.on_gpu_ || store.host_experts_ || std::ranges::any_of(weights, on_demand))
    on_host_.emplace(*store.paged_, options.looping);
  if (!store.on_gpu_) return;

  if (options.any_order) {
    store.on_gpu_->Settle(options.looping);
    return;
  }
  const WeightId head = store.layout_.head;
  const bool ends_early = options.skips_head && head != kNoWeight;
  on_gpu_.emplace(*store.on_gpu_, ends_early ? store.places_[head].first : store.on_gpu_->matrices(),
                  options.looping);
}

WeightStore::WeightStore(WeightLayout layout, MemoryManager& memory, Pager& pager, std::shared_ptr<Gpu> gpu)
    : layout_(std::move(layout)),
      gpu_(std::move(gpu)),
      small_(layout_, memory),
      planes_(layout_, gpu_ != nullptr, memory) {
  std::vector<Extent> extents;
  size_t gpu_matrices = 0;
  places_.reserve(layout_.weights.size());
  for (const WeightEntry& weight : layout_.weights) {
    const Tier tier = TierOf(weight);
    places_.push_back({tier, tier == Tier::kGpu ? gpu_matrices : extents.size()});
    if (tier == Tier::kGpu) gpu_matrices += weight.matrix.ranges.size();
    if (tier != Tier::kPages) continue;
    const bool on_demand = weight.reading != ReadMode::kStreamed;
    for (const Matrix::Range& range : weight.matrix.ranges) {
      for (const Plane& plane : range.planes)
        extents.push_back({plane.file, plane.offset, plane.bytes(), weight.stays, on_demand});
      extents.push_back(
          {range.file, range.offset, range.rows * weight.matrix.row_bytes(), weight.stays, on_demand});
    }
  }
  for (size_t mixture = 0; mixture < layout_.mixtures.size(); ++mixture)
    places_[layout_.mixtures[mixture].up].first = mixture;
  const Offloaded offloaded(layout_);
  if (!layout_.mixtures.empty()) {
    host_experts_ = std::make_unique<HostExperts>(
        ExpertCache::Terms{layout_, memory, kHost, /*computes=*/!gpu_, gpu_ ? 0 : offloaded.experts},
        pager.pool());
  }
  paged_ = std::make_unique<PagedWeights>(pager, layout_.model, extents, offloaded.dense,
                                          copied_bytes() + layout_.held_elsewhere, host_experts_.get());
}

WeightStore::~WeightStore() = default;

int64_t WeightStore::held_bytes() const {
  return copied_bytes() + planes_.bytes() + (host_experts_ ? host_experts_->held_bytes() : 0);
}

ExpertCache* WeightStore::own_experts() const {
  if (gpu_) return gpu_experts_.get();
  return host_experts_.get();
}

WeightStore::Tier WeightStore::TierOf(const WeightEntry& weight) const {
  if (IsCopied(weight.reading)) return Tier::kCopy;
  if (weight.reading == ReadMode::kByExpert) return Tier::kExperts;
  if (weight.reading == ReadMode::kByRow) return weight.stays && !gpu_ ? Tier::kPages : Tier::kFile;
  return weight.reading == ReadMode::kStreamed && gpu_ ? Tier::kGpu : Tier::kPages;
}

void WeightStore::AttachToGpu() {
  std::vector<DeviceMatrix> matrices;
  for (WeightId id = 0; id < std::ssize(places_); ++id) {
    if (places_[id].tier != Tier::kGpu) continue;
    const WeightEntry& weight = layout_.weights[id];
    for (const Matrix::Range& range : weight.matrix.ranges) {
      matrices.push_back(
          {.stored = {range, weight.matrix.row_bytes()}, .stays = weight.stays, .apart = id == layout_.head});
    }
  }
  const Offloaded offloaded(layout_);
  // The experts' window follows the small weights, in their buffer.
  const int64_t window_offset = RoundUp(small_.gpu_bytes(), kGpuSliceAlignment);
  if (host_experts_) {
    gpu_experts_ = std::make_unique<DeviceExperts>(
        ExpertCache::Terms{layout_, gpu_->pager.memory(), gpu()->id(), /*computes=*/true, offloaded.experts},
        *gpu(), *host_experts_);
  }
  on_gpu_ = std::make_unique<DeviceWeights>(
      gpu_->pager, layout_.model, matrices, offloaded.dense,
      gpu_experts_ ? window_offset + gpu_experts_->window_bytes() : small_.gpu_bytes(), gpu_experts_.get());
  if (gpu_experts_) gpu_experts_->SetWindow(on_gpu_->vectors(), window_offset);
  small_.Upload(*gpu(), on_gpu_->vectors(), gpu_->pager.memory());
}

std::shared_ptr<AdapterMirror> WeightStore::MirrorBeside(const WeightStore& base) {
  if (!base.gpu_) {
    mirror_ = nullptr;
  } else if (!mirror_ || &mirror_->device() != base.gpu()) {
    mirror_ = std::make_shared<AdapterMirror>(layout_, base.gpu_->pager);
  }
  return mirror_;
}

void WeightStore::RequireLiveGpu() {
  if (const std::optional<std::string> loss = gpu_->CheckForLoss())
    throw Error(ErrorCode::kUnavailable, *loss);
}

void WeightStore::ForEachSlice(WeightId id, const SliceVisitor& visit,
                               const std::function<bool()>& abandoned) {
  if (places_[id].tier == Tier::kGpu) {
    VisitOnGpu(id, visit, abandoned);
  } else if (places_[id].tier == Tier::kCopy) {
    StopIfAbandoned(abandoned);
    visit({.rows = MatrixOf(id).rows(), .data = small_.OnHost(id)});
  } else {
    VisitOnHost(id, visit, abandoned);
  }
}

void WeightStore::VisitOnHost(WeightId id, const SliceVisitor& visit,
                              const std::function<bool()>& abandoned) {
  const Matrix& matrix = MatrixOf(id);
  const int64_t at_once = RowsInHostSlice(layout_.weights[id]);
  size_t extent = places_[id].first;
  int64_t start = 0;
  for (const Matrix::Range& range : matrix.ranges) {
    for (int64_t first = 0; first < range.rows; first += at_once) {
      StopIfAbandoned(abandoned);
      const int64_t rows = std::min(at_once, range.rows - first);
      const PlaneSlices planes = planes_.Fill(layout_.weights[id], range, first, rows, *paged_, extent);
      const auto pin = paged_->PinSlice(extent + range.planes.size(), first * matrix.row_bytes(),
                                        rows * matrix.row_bytes());
      visit({.first_row = start + first, .rows = rows, .data = pin->data(), .planes = planes});
    }
    start += range.rows;
    extent += range.planes.size() + 1;
  }
}

std::optional<WeightStore::Borrowed> WeightStore::Borrow(std::span<const WeightId> ids) {
  std::vector<size_t> extents;
  for (const WeightId id : ids) {
    if (places_[id].tier == Tier::kCopy) continue;
    if (places_[id].tier != Tier::kPages) return std::nullopt;
    for (size_t i = 0; i < ExtentCount(MatrixOf(id)); ++i) extents.push_back(places_[id].first + i);
  }
  Borrowed borrowed;
  if (!extents.empty()) {
    borrowed.loan = paged_->Borrow(extents);
    if (!borrowed.loan) return std::nullopt;
  }
  for (const WeightId id : ids) borrowed.slices.push_back(SlicesInPlace(id));
  return borrowed;
}

// They are cut as VisitOnHost() cuts them, since an input-major matrix's sums depend on that.
std::vector<WeightSlice> WeightStore::SlicesInPlace(WeightId id) const {
  const Matrix& matrix = MatrixOf(id);
  if (places_[id].tier == Tier::kCopy) return {{.rows = matrix.rows(), .data = small_.OnHost(id)}};
  const int64_t at_once = RowsInHostSlice(layout_.weights[id]);
  std::vector<WeightSlice> slices;
  size_t extent = places_[id].first;
  int64_t start = 0;
  for (const Matrix::Range& range : matrix.ranges) {
    WeightSlice whole{.first_row = start, .rows = range.rows};
    for (const Plane& plane : range.planes)
      whole.planes[plane.role] = {.form = plane.form, .rows = plane.rows, .data = paged_->DataOf(extent++)};
    whole.data = paged_->DataOf(extent++);
    for (int64_t first = 0; first < range.rows; first += at_once)
      slices.push_back(whole.Narrow(first, std::min(at_once, range.rows - first), matrix.row_bytes()));
    start += range.rows;
  }
  return slices;
}

void WeightStore::VisitOnGpu(WeightId id, const SliceVisitor& visit, const std::function<bool()>& abandoned) {
  size_t matrix = places_[id].first;
  int64_t start = 0;
  for (const Matrix::Range& range : MatrixOf(id).ranges) {
    const StoredSlice stored(range, MatrixOf(id).row_bytes(), start);
    std::optional<DeviceWeights::Pass> own;
    if (on_gpu_->pass() == nullptr) own.emplace(*on_gpu_, matrix);
    for (const DeviceWeights::Slice& slice : on_gpu_->SlicesOf(matrix)) {
      StopIfAbandoned(abandoned);
      visit(stored.Narrow(slice.first_row, slice.rows).OnGpu(on_gpu_->pass()->Use(slice), slice.offset));
    }
    start += range.rows;
    ++matrix;
  }
}

void WeightStore::Want(std::span<const WeightId> ids) {
  std::vector<size_t> extents;
  for (const WeightId id : ids) {
    if (places_[id].tier != Tier::kPages) continue;
    for (size_t i = 0; i < ExtentCount(MatrixOf(id)); ++i) extents.push_back(places_[id].first + i);
  }
  if (!extents.empty()) paged_->Want(std::move(extents));
}

std::optional<WeightStore::Held> WeightStore::Hold(WeightId id) {
  const auto [tier, first] = places_[id];
  if (tier == Tier::kCopy) {
    const bool uploaded = on_gpu_ && layout_.weights[id].reading != ReadMode::kCopied;
    return Held{uploaded ? on_gpu_->vectors().data() + small_.GpuOffset(id) : small_.OnHost(id)};
  }
  if (tier == Tier::kFile || ExtentCount(MatrixOf(id)) > 1) return std::nullopt;
  if (tier == Tier::kPages) {
    auto pin = paged_->PinSlice(first, 0, MatrixOf(id).bytes());
    auto* const data = const_cast<std::byte*>(pin->data());
    return Held{data, std::move(pin)};
  }
  // A slot of the window is overwritten once the next is asked for, so only what the GPU keeps lasts.
  const std::span slices = on_gpu_->SlicesOf(first);
  if (on_gpu_->pass() == nullptr || slices.size() > 1 || on_gpu_->PlaceOf(slices[0]) < kFirstGpu)
    return std::nullopt;
  return Held{on_gpu_->pass()->Use(slices[0]).data() + slices[0].offset};
}

WeightSlice WeightStore::SmallOnGpu(WeightId id) const {
  const Buffer& buffer = on_gpu_->vectors();
  return {0, MatrixOf(id).rows(), buffer.data() + small_.GpuOffset(id), &buffer, small_.GpuOffset(id)};
}

void WeightStore::ReadStoredRow(WeightId table, int64_t row, std::byte* out) {
  const Matrix& matrix = MatrixOf(table);
  const int64_t bytes = matrix.row_bytes();
  const auto [tier, first] = places_[table];
  if (tier == Tier::kCopy) {
    std::memcpy(out, small_.OnHost(table) + row * bytes, bytes);
    return;
  }
  size_t range = 0;
  for (; row >= matrix.ranges[range].rows; ++range) row -= matrix.ranges[range].rows;
  if (tier == Tier::kPages) {
    std::memcpy(out, paged_->PinSlice(first + range, row * bytes, bytes)->data(), bytes);
  } else {
    matrix.ranges[range].file->Read(matrix.ranges[range].offset + row * bytes, bytes, out);
  }
}

// It reads into the end of `out` and widens forward, which never overtakes what is still to be read.
void WeightStore::ReadRow(WeightId table, int64_t row, float* out) {
  const WeightEntry& weight = layout_.weights[table];
  const Matrix& matrix = weight.matrix;
  std::byte* const stored = reinterpret_cast<std::byte*>(out + matrix.width) - matrix.row_bytes();
  ReadStoredRow(table, matrix.line_order.Stored(row), stored);
  if (matrix.encoding != &Encoding::Of(DType::kF32)) matrix.encoding->decode(stored, matrix.width, out);
  matrix.column_order.Restore(out);
  if (weight.row_scale == 1) return;
  for (float& value : std::span(out, matrix.width)) value *= weight.row_scale;
}

void WeightStore::Verify() const {
  paged_->Verify();
  for (const auto& file : layout_.files) {
    if (file->Changed()) file->FailChanged();
  }
}

int64_t WeightStore::staying_bytes() const {
  return (on_gpu_ ? on_gpu_->staying_bytes() : paged_->staying_bytes()) +
         (own_experts() == nullptr ? 0 : own_experts()->staying_bytes());
}

void WeightStore::LoadStaying(Commitment commitment) {
  staying_commitment_ = std::move(commitment);
  if (on_gpu_) {
    on_gpu_->LoadStaying();
  } else {
    paged_->LoadStaying();
  }
  if (own_experts() != nullptr) own_experts()->LoadStaying();
}

void WeightStore::LoadShare() {
  if (on_gpu_) {
    on_gpu_->LoadShare();
  } else {
    paged_->LoadShare();
  }
  if (own_experts() != nullptr) own_experts()->LoadShare();
}

void WeightStore::Rest() {
  paged_->Rest();
  if (on_gpu_) on_gpu_->Rest();
  if (mirror_) mirror_->Rest();
}

void WeightStore::Release() {
  paged_->Release();
  if (on_gpu_) on_gpu_->Release();
  if (mirror_) mirror_->Release();
}

int64_t WeightStore::ResidentBytes() const {
  return paged_->ResidentBytes() + (on_gpu_ ? on_gpu_->ResidentBytes() : 0) +
         (mirror_ ? mirror_->ResidentBytes() : 0);
}

void WeightStore::Locate(WeightId id, LayerResidency& sum) const {
  const Matrix& matrix = MatrixOf(id);
  const auto [tier, first] = places_[id];
  sum.bytes += matrix.bytes();
  if (tier == Tier::kCopy) sum.in_ram += matrix.bytes();
  if (tier == Tier::kPages) {
    for (size_t i = 0; i < ExtentCount(matrix); ++i) sum.in_ram += paged_->ResidentBytes(first + i);
  }
  if (tier != Tier::kGpu) return;
  // Slices may share rows of a plane, so each counts for its rows' share of the whole.
  int64_t rows_in_ram = 0;
  int64_t rows_on_gpu = 0;
  for (size_t range = 0; range < matrix.ranges.size(); ++range) {
    for (const DeviceWeights::Slice& slice : on_gpu_->SlicesOf(first + range)) {
      const DeviceId device = on_gpu_->PlaceOf(slice);
      if (device == kHost) rows_in_ram += slice.rows;
      if (device >= kFirstGpu) rows_on_gpu += slice.rows;
    }
  }
  sum.in_ram += matrix.bytes() * rows_in_ram / matrix.rows();
  sum.on_gpu += matrix.bytes() * rows_on_gpu / matrix.rows();
}

std::vector<LayerResidency> WeightStore::LocateLayers() const {
  std::vector<LayerResidency> layers;
  for (const std::vector<WeightId>& ids : layout_.layers) {
    LayerResidency& sum = layers.emplace_back();
    for (const WeightId id : ids) Locate(id, sum);
  }
  for (size_t mixture = 0; mixture < layout_.mixtures.size(); ++mixture) {
    LayerResidency& sum = layers[layout_.mixtures[mixture].layer];
    host_experts_->Locate(mixture, sum);
    if (gpu_experts_) gpu_experts_->Locate(mixture, sum);
    for (const DeviceId place : sum.experts) {
      sum.bytes += sum.expert_bytes;
      if (place == kHost) sum.in_ram += sum.expert_bytes;
      if (place >= kFirstGpu) sum.on_gpu += sum.expert_bytes;
    }
  }
  return layers;
}

}  // namespace ballast
