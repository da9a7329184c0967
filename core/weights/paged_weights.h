#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "core/weights/pager.h"

namespace ballast {

// The bytes of one weight in its file.
struct Extent {
  std::shared_ptr<const File> file;
  int64_t offset = 0;
  int64_t bytes = 0;
  bool stays = false;      // It is loaded at once and never evicted.
  bool on_demand = false;  // It is read ahead only when it is wanted.
};

// One model's large weights, which it reads a slice at a time, in passes. One thread uses it at a time.
class PagedWeights {
 public:
  // Keeps a slice in memory. Touch nothing outside it.
  class Pin {
   public:
    Pin(PagedWeights& owner, PagePool::Pages pages, const std::byte* data);
    Pin(const Pin&) = delete;
    Pin& operator=(const Pin&) = delete;
    ~Pin();

    const std::byte* data() const { return data_; }

   private:
    PagedWeights& owner_;
    PagePool::Pages pages_;
    const std::byte* data_;
  };

  // Keeps whole extents in memory, on the terms of PagePool::Lend().
  class Loan {
   public:
    Loan(PagePool& pool, std::vector<Page*> lent) : pool_(pool), pages_(std::move(lent)) {}
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { pool_.Return(pages_); }

   private:
    PagePool& pool_;
    const std::vector<Page*> pages_;
  };

  // Spans one reading of the weights.
  class Pass {
   public:
    Pass(PagedWeights& weights, bool looping);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

   private:
    PagedWeights& weights_;
  };

  // `extents` are in the order of use. `copied` is what the model holds outside pages, for the report. Its
  // `experts`, if it has any, take part in its share.
  PagedWeights(Pager& pager, const std::string& model, const std::vector<Extent>& extents, double offload,
               int64_t copied, ExpertCache* experts = nullptr);
  PagedWeights(const PagedWeights&) = delete;
  PagedWeights& operator=(const PagedWeights&) = delete;
  ~PagedWeights();

  // What the extents that stay will hold.
  int64_t staying_bytes() const;

  // Loads them for good, under the caller's commitment of staying_bytes().
  void LoadStaying();

  // Reads as much as would stay after a pass, ahead of the first.
  void LoadShare();

  // Pins `bytes` at `offset` in an extent, and starts to load what follows. The pager's window covers one pin
  // of kSliceBytes; the caller commits for any more.
  std::unique_ptr<const Pin> PinSlice(size_t extent, int64_t offset, int64_t bytes);
  // Takes extents whole, if they are all in memory, and starts to load what follows the last. Null otherwise.
  std::unique_ptr<const Loan> Borrow(std::span<const size_t> extents);
  // Where an extent is while it is borrowed.
  const std::byte* DataOf(size_t extent) const {
    return placements_[extent].file->mapping.data() + placements_[extent].offset;
  }
  // Copies instead of pinning, through a pin of one page at a time, and reads nothing ahead.
  void Copy(size_t extent, int64_t offset, int64_t bytes, std::byte* to);
  // Loads these extents ahead, in this order and in place of what follows in the order of use, until each has
  // been pinned to its end or the pass is over.
  void Want(std::vector<size_t> extents);

  void BeginDrafting() { share_->BeginDrafting(); }
  void Rest() { share_->Rest(); }
  // Evicts all that can be, apart from pages that another model keeps.
  void Release() { share_->Release(); }

  // False if a file has changed under its mapping, so that what was read may be wrong.
  bool Intact() const;
  void Verify() const;

  int64_t ResidentBytes() const { return share_->resident_bytes(); }
  int64_t ResidentBytes(size_t extent) const;

 private:
  struct Placement {
    PagedFile* file;
    int64_t offset;
    int64_t bytes;
    size_t first;  // Its first page's place in `sequence_`.
  };

  PagePool::Pages PagesOf(size_t extent) const;
  // Starts to load what follows the first `done` pages of an extent.
  void ReadAhead(size_t extent, size_t done);

  PagePool& pool_;
  std::vector<std::shared_ptr<PagedFile>> files_;
  std::vector<Placement> placements_;
  // Each extent's pages in turn, so a shared edge appears more than once. Those read on demand come last.
  std::vector<Page*> sequence_;
  size_t streamed_ = 0;  // How many come before those.
  std::vector<size_t> wanted_;
  std::vector<Page*> staying_;
  std::unordered_set<const Page*> offloaded_;
  bool holds_staying_ = false;
  std::unique_ptr<Pager::Share> share_;
};

}  // namespace ballast
