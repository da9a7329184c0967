#include "core/weights/host_experts.h"

#include <cstring>
#include <deque>

#include "core/base/error.h"
#include "core/base/step_clock.h"
#include "core/os/anonymous_buffer.h"

namespace ballast {
namespace {

// With large pages, up to one at a buffer's end is unused, which would be too much of a small one.
ElasticBuffer::Pages PagesFor(int64_t bytes, int64_t least_for_large) {
  return bytes >= least_for_large ? ElasticBuffer::Pages::kLarge : ElasticBuffer::Pages::kSmall;
}

constexpr int64_t kLargeWindow = 8 * kMiB;
constexpr int64_t kLargeSlots = 64 * kMiB;

int64_t WindowBytes(const ExpertSizes& sizes, int64_t count) {
  const int64_t bytes = sizes.WindowBytes(count);
  return bytes >= kLargeWindow ? RoundUp(bytes, kPageBytes) : bytes;
}

}  // namespace

// The reads of one layer's absent experts, a slice and its planes at a time, which are started in the order
// of use as far as the window has room. The window is a ring.
class HostExperts::Reads final : public RoutedExperts {
 public:
  Reads(HostExperts& owner, size_t mixture, std::span<const int32_t> experts,
        std::span<const int32_t> passing)
      : owner_(owner), claim_(owner, mixture, experts, passing) {
    for (size_t index = 0; index < experts.size(); ++index) {
      if (resident(index)) continue;
      for (const ExpertMatrix matrix : {ExpertMatrix::kUp, ExpertMatrix::kDown}) {
        ForEachRoom(index, matrix,
                    [&](const StoredSlice& slice, std::byte* room) { reads_.push_back({slice, room}); });
      }
    }
  }
  ~Reads() override { owner_.queue_.Clear(); }

  void Start() {
    for (; started_ < reads_.size(); ++started_) {
      Read& read = reads_[started_];
      if (read.room == nullptr) read.room = TakeFromWindow(read.slice.HostBytes());
      if (read.room == nullptr) return;
      const StepClock::Interval paging(StepClock::Use::kPaging);
      std::byte* room = read.room;
      read.slice.ForEachPart([&](const StoredSlice::Part& part) {
        owner_.queue_.Push({&owner_.files_.at(part.file), part.offset, part.bytes, room});
        room += ScatteredFile::RoomFor(part.bytes);
      });
    }
  }

  bool resident(size_t index) const override { return claim_.placements()[index].hit; }

  void ForEachSlice(size_t index, ExpertMatrix matrix, const SliceVisitor& visit) override {
    ForEachRoom(index, matrix, [&](const StoredSlice& slice, const std::byte* in_slot) {
      visit(slice.OnHost(resident(index) ? in_slot : AwaitNext(index)));
      if (in_slot != nullptr) return;
      in_window_.pop_front();
      Start();
    });
    if (!resident(index) && matrix == ExpertMatrix::kDown) claim_.Arrive(index);
  }

 private:
  struct Read {
    StoredSlice slice;
    std::byte* room = nullptr;
  };
  struct Taken {
    int64_t begin = 0;
    int64_t end = 0;
  };

  // Calls visit(slice, room) with each slice's room in its expert's slot, or null if that has none.
  template <typename Visit>
  void ForEachRoom(size_t index, ExpertMatrix matrix, const Visit& visit) const {
    const int32_t slot = claim_.placements()[index].slot;
    int64_t at = slot * owner_.sizes().on_host;
    const auto pass = [&](const StoredSlice& slice) { at += slice.HostBytes(); };
    if (matrix == ExpertMatrix::kDown) claim_.ForEachSlice(index, ExpertMatrix::kUp, pass);
    claim_.ForEachSlice(index, matrix, [&](const StoredSlice& slice) {
      visit(slice, slot == ExpertPolicy::kNone ? nullptr : owner_.slots_.data() + at);
      pass(slice);
    });
  }

  // Null if there is no room until more has been used.
  std::byte* TakeFromWindow(int64_t bytes) {
    int64_t begin = 0;
    if (!in_window_.empty()) {
      const int64_t oldest = in_window_.front().begin;
      begin = in_window_.back().end;
      if (begin > oldest && begin + bytes > owner_.window_bytes_) begin = 0;
      if (begin <= oldest && begin + bytes > oldest) return nullptr;
    }
    in_window_.push_back({begin, begin + bytes});
    return owner_.window_.data() + begin;
  }

  const std::byte* AwaitNext(size_t index) {
    const StepClock::Interval paging(StepClock::Use::kPaging);
    try {
      reads_[used_].slice.ForEachPart(
          [&](const StoredSlice::Part& /*part*/) { owner_.queue_.Pop(owner_.copier_); });
    } catch (const Error& error) {
      FailFile("expert {} of layer {} could not be read: {}", claim_.placements()[index].expert,
               claim_.layer(), error.what());
    }
    return reads_[used_++].room;
  }

  HostExperts& owner_;
  Claim claim_;
  std::vector<Read> reads_;
  size_t started_ = 0;
  size_t used_ = 0;
  std::deque<Taken> in_window_;  // The oldest first.
};

int64_t HostExperts::HeldBytes(const ExpertSizes& sizes, int64_t count) {
  return AnonymousBuffer::Footprint(WindowBytes(sizes, count));
}

HostExperts::HostExperts(const Terms& terms, PagePool& pool)
    : ExpertCache(terms),
      pool_(pool),
      charge_(memory_.Reserve(Purpose::kStaging, Lifetime::kModel, HeldBytes(sizes(), terms.layout.experts))),
      window_bytes_(WindowBytes(sizes(), terms.layout.experts)),
      window_(window_bytes_, PagesFor(window_bytes_, kLargeWindow)),
      slots_(most_slots() * sizes().on_host, PagesFor(most_slots() * sizes().on_host, kLargeSlots)),
      queue_(pool.page_cache()) {
  window_.Resize(window_bytes_);
  // What is charged and holds nothing would make the runtime look smaller than it is.
  std::memset(window_.data(), 0, window_bytes_);
  for (const ExpertStacks& stacks : terms.layout.mixtures) {
    for (const WeightId id : {stacks.up, stacks.down}) {
      for (const Matrix::Range& range : terms.layout.weights[id].matrix.ranges) {
        files_.try_emplace(range.file.get(), *range.file, pool.page_cache());
        for (const Plane& plane : range.planes)
          files_.try_emplace(plane.file.get(), *plane.file, pool.page_cache());
      }
    }
  }
}

void HostExperts::Note(size_t mixture, std::span<const int32_t> chosen, int64_t per_token) {
  ExpertCache::Note(mixture, chosen, per_token);
  copier_ = ReadQueue::Copier::kTeam;
}

std::unique_ptr<RoutedExperts> HostExperts::Supply(size_t mixture, std::span<const int32_t> experts,
                                                   std::span<const int32_t> passing) {
  auto reads = std::make_unique<Reads>(*this, mixture, experts, passing);
  reads->Start();
  return reads;
}

std::optional<Reservation> HostExperts::TryCharge(int64_t bytes) {
  std::optional<Reservation> charge = memory_.TryCharge(Purpose::kWeights, bytes);
  while (!charge && pool_.EvictSpare(bytes)) charge = memory_.TryCharge(Purpose::kWeights, bytes);
  return charge;
}

}  // namespace ballast
