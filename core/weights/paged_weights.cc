#include "core/weights/paged_weights.h"

#include <algorithm>
#include <map>
#include <utility>

namespace ballast {
namespace {

constexpr size_t kPagesSearchedAhead = 64;

}  // namespace

PagedWeights::Pin::Pin(PagedWeights& owner, PagePool::Pages pages, const std::byte* data)
    : owner_(owner), pages_(pages), data_(data) {
  owner_.pool_.Pin(pages_, owner_.tenant_->counters());
}

PagedWeights::Pin::~Pin() {
  owner_.pool_.Unpin(pages_);
  if (owner_.offloaded_.empty()) return;
  // The last page may hold the start of the next slice. If not, the end of the pass evicts it.
  for (Page* const& page : pages_.first(pages_.size() - 1)) {
    if (owner_.offloaded_.contains(page)) owner_.pool_.EvictIfSpare({&page, 1});
  }
}

PagedWeights::Pass::Pass(PagedWeights& weights, bool looping) : weights_(weights) {
  weights_.tenant_->BeginPass(looping);
}

PagedWeights::Pass::~Pass() {
  weights_.pool_.CancelPrefetch();
  weights_.pool_.EvictIfSpare(weights_.tenant_->offloaded());
}

PagedWeights::PagedWeights(Pager& pager, const std::string& model, const std::vector<Extent>& extents,
                           double offload, int64_t copied)
    : pool_(pager.pool()) {
  std::map<const File*, PagedFile*> mapped;
  std::unordered_set<const Page*> seen;
  for (const Extent& extent : extents) {
    PagedFile*& file = mapped[extent.file.get()];
    if (file == nullptr) file = files_.emplace_back(pool_.Map(extent.file)).get();
    placements_.push_back({file, extent.offset, sequence_.size()});
    for (int64_t i = extent.offset / kPageBytes; i * kPageBytes < extent.offset + extent.bytes; ++i) {
      sequence_.push_back(&file->pages[i]);
      if (extent.stays && seen.insert(sequence_.back()).second) staying_.push_back(sequence_.back());
    }
  }
  std::vector<Page*> pages = staying_;
  for (Page* page : sequence_) {
    if (seen.insert(page).second) pages.push_back(page);
  }
  tenant_ = std::make_unique<Pager::Tenant>(pager, model, std::move(pages), staying_.size(), offload, copied);
  offloaded_.insert(tenant_->offloaded().begin(), tenant_->offloaded().end());
}

PagedWeights::~PagedWeights() {
  if (staying_commitment_) pool_.Unpin(staying_);
}

int64_t PagedWeights::staying_bytes() const {
  int64_t bytes = 0;
  for (const Page* page : staying_) bytes += page->bytes();
  return bytes;
}

void PagedWeights::LoadStaying(Commitment commitment) {
  pool_.Pin(staying_, tenant_->counters());
  staying_commitment_ = std::move(commitment);
}

void PagedWeights::LoadShare() {
  const Pass pass(*this, false);
  for (Page* const& page : tenant_->Kept()) const Pin pin(*this, {&page, 1}, nullptr);
}

std::unique_ptr<const PagedWeights::Pin> PagedWeights::PinSlice(size_t extent, int64_t offset, int64_t bytes,
                                                                bool read_ahead) {
  const Placement& placement = placements_[extent];
  const int64_t begin = placement.offset + offset;
  const size_t first = placement.first + begin / kPageBytes - placement.offset / kPageBytes;
  const size_t count = (begin + bytes - 1) / kPageBytes - begin / kPageBytes + 1;
  const PagePool::Pages rest = PagePool::Pages(sequence_).subspan(first);
  auto pin = std::make_unique<const Pin>(*this, rest.first(count), placement.file->mapping.data() + begin);
  if (read_ahead)
    pool_.Prefetch(rest.subspan(count, std::min(rest.size() - count, kPagesSearchedAhead)),
                   tenant_->counters());
  return pin;
}

int64_t PagedWeights::ResidentBytes(size_t extent, int64_t bytes) const {
  const Placement& placement = placements_[extent];
  const int64_t end = placement.offset + bytes;
  int64_t resident = 0;
  size_t page = placement.first;
  for (int64_t begin = placement.offset; begin < end; ++page) {
    const int64_t next = std::min((begin / kPageBytes + 1) * kPageBytes, end);
    if (pool_.ResidentBytes({&sequence_[page], 1}) > 0) resident += next - begin;
    begin = next;
  }
  return resident;
}

bool PagedWeights::Intact() const {
  return std::ranges::all_of(files_, [](const auto& file) { return file->mapping.Intact(); });
}

void PagedWeights::Verify() const {
  for (const auto& file : files_) file->mapping.Verify();
}

}  // namespace ballast
