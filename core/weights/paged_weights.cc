#include "core/weights/paged_weights.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <map>
#include <utility>

#include "core/base/arithmetic.h"

namespace ballast {
namespace {

constexpr size_t kPagesSearchedAhead = 64;

}  // namespace

PagedWeights::Pin::Pin(PagedWeights& owner, PagePool::Pages pages, const std::byte* data)
    : owner_(owner), pages_(pages), data_(data) {
  owner_.pool_.Pin(pages_, owner_.share_->counters());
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
  weights_.share_->BeginPass(looping);
}

PagedWeights::Pass::~Pass() {
  weights_.wanted_.clear();
  weights_.pool_.CancelPrefetch();
  weights_.pool_.EvictIfSpare(weights_.share_->offloaded());
}

PagedWeights::PagedWeights(Pager& pager, const std::string& model, const std::vector<Extent>& extents,
                           double offload, int64_t copied, ExpertCache* experts)
    : pool_(pager.pool()) {
  std::map<const File*, PagedFile*> mapped;
  std::unordered_set<const Page*> seen;
  placements_.resize(extents.size());
  const auto place = [&](size_t index) {
    const Extent& extent = extents[index];
    PagedFile*& file = mapped[extent.file.get()];
    if (file == nullptr) file = files_.emplace_back(pool_.Map(extent.file)).get();
    placements_[index] = {file, extent.offset, extent.bytes, sequence_.size()};
    for (int64_t i = extent.offset / kPageBytes; i * kPageBytes < extent.offset + extent.bytes; ++i) {
      sequence_.push_back(&file->pages[i]);
      if (extent.stays && seen.insert(sequence_.back()).second) staying_.push_back(sequence_.back());
    }
  };
  for (size_t i = 0; i < extents.size(); ++i) {
    if (!extents[i].on_demand) place(i);
  }
  streamed_ = sequence_.size();
  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i].on_demand) place(i);
  }

  std::vector<Page*> pages = staying_;
  for (Page* page : sequence_) {
    if (seen.insert(page).second) pages.push_back(page);
  }
  share_ = std::make_unique<Pager::Share>(pager, model, std::move(pages), staying_.size(), offload, copied,
                                          experts);
  offloaded_.insert(share_->offloaded().begin(), share_->offloaded().end());
}

PagedWeights::~PagedWeights() {
  if (holds_staying_) pool_.Unpin(staying_);
}

int64_t PagedWeights::staying_bytes() const {
  int64_t bytes = 0;
  for (const Page* page : staying_) bytes += page->bytes();
  return bytes;
}

void PagedWeights::LoadStaying() {
  pool_.Pin(staying_, share_->counters());
  holds_staying_ = true;
}

void PagedWeights::LoadShare() {
  const Pass pass(*this, false);
  for (Page* const& page : share_->Kept()) const Pin pin(*this, {&page, 1}, nullptr);
}

PagePool::Pages PagedWeights::PagesOf(size_t extent) const {
  const Placement& placement = placements_[extent];
  const int64_t count =
      CeilDiv(placement.offset + placement.bytes, kPageBytes) - placement.offset / kPageBytes;
  return PagePool::Pages(sequence_).subspan(placement.first, count);
}

std::unique_ptr<const PagedWeights::Pin> PagedWeights::PinSlice(size_t extent, int64_t offset,
                                                                int64_t bytes) {
  const Placement& placement = placements_[extent];
  const int64_t begin = placement.offset + offset;
  const size_t first = begin / kPageBytes - placement.offset / kPageBytes;
  const size_t count = (begin + bytes - 1) / kPageBytes - begin / kPageBytes + 1;

  auto pin = std::make_unique<const Pin>(*this, PagesOf(extent).subspan(first, count),
                                         placement.file->mapping.data() + begin);
  ReadAhead(extent, first + count);
  if (offset + bytes == placement.bytes) std::erase(wanted_, extent);
  return pin;
}

std::unique_ptr<const PagedWeights::Loan> PagedWeights::Borrow(std::span<const size_t> extents) {
  if (!offloaded_.empty()) return nullptr;  // Those leave slice by slice.
  std::vector<Page*> pages;
  for (const size_t extent : extents) std::ranges::copy(PagesOf(extent), std::back_inserter(pages));
  if (!pool_.Lend(pages)) return nullptr;
  auto loan = std::make_unique<const Loan>(pool_, std::move(pages));
  for (const size_t extent : extents) std::erase(wanted_, extent);
  if (!extents.empty()) ReadAhead(extents.back(), PagesOf(extents.back()).size());
  return loan;
}

void PagedWeights::Copy(size_t extent, int64_t offset, int64_t bytes, std::byte* to) {
  const Placement& placement = placements_[extent];
  const int64_t end = placement.offset + offset + bytes;
  for (int64_t at = end - bytes; at < end;) {
    const int64_t count = std::min(end - at, kPageBytes - at % kPageBytes);
    const Pin pin(*this, PagesOf(extent).subspan(at / kPageBytes - placement.offset / kPageBytes, 1),
                  placement.file->mapping.data() + at);
    std::memcpy(to, pin.data(), count);
    to += count;
    at += count;
  }
  std::erase(wanted_, extent);
}

void PagedWeights::Want(std::vector<size_t> extents) {
  wanted_ = std::move(extents);
  if (!wanted_.empty()) ReadAhead(wanted_.front(), 0);
}

void PagedWeights::ReadAhead(size_t extent, size_t done) {
  const auto nearest = [](PagePool::Pages pages) {
    return pages.first(std::min(pages.size(), kPagesSearchedAhead));
  };
  const size_t first = placements_[extent].first;
  if (std::ranges::find(wanted_, extent) == wanted_.end()) {
    // While other extents are wanted, what follows this one would displace them.
    if (wanted_.empty() && first < streamed_)
      pool_.Prefetch(nearest(PagePool::Pages(sequence_).first(streamed_).subspan(first + done)),
                     share_->counters());
    return;
  }

  std::vector<Page*> upcoming;
  std::ranges::copy(nearest(PagesOf(extent).subspan(done)), std::back_inserter(upcoming));
  for (const size_t other : wanted_) {
    if (upcoming.size() >= kPagesSearchedAhead) break;
    if (other != extent) std::ranges::copy(nearest(PagesOf(other)), std::back_inserter(upcoming));
  }
  pool_.Prefetch(upcoming, share_->counters());
}

int64_t PagedWeights::ResidentBytes(size_t extent) const {
  const Placement& placement = placements_[extent];
  const int64_t end = placement.offset + placement.bytes;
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
