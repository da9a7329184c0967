#pragma once

#include <map>
#include <memory>

#include "core/os/elastic_buffer.h"
#include "core/os/scattered_file.h"
#include "core/weights/expert_cache.h"
#include "core/weights/page_pool.h"
#include "core/weights/read_queue.h"

namespace ballast {

// A model's experts in RAM. Each is read by itself, with no mapping: it may be smaller than a page, and a
// read of all of it at once is several times faster than faults. One that is not kept passes through a
// window.
class HostExperts final : public ExpertCache {
 public:
  // What it holds while it is open, apart from slots.
  static int64_t HeldBytes(const ExpertSizes& sizes, int64_t count);

  // Slots take the place of the pool's spare pages.
  HostExperts(const Terms& terms, PagePool& pool);

  int64_t held_bytes() const { return charge_.bytes(); }
  void Note(size_t mixture, std::span<const int32_t> chosen, int64_t per_token) override;
  // For the tier above. Those that are `passing` are kept there, and so not here.
  std::unique_ptr<RoutedExperts> Supply(size_t mixture, std::span<const int32_t> experts,
                                        std::span<const int32_t> passing);

 private:
  class Reads;

  std::unique_ptr<RoutedExperts> Bring(size_t mixture, std::span<const int32_t> experts) override {
    return Supply(mixture, experts, {});
  }
  int64_t Footprint(int64_t slots) const override { return slots_.Footprint(slots * sizes().on_host); }
  void ResizeSlots(int64_t slots) override { slots_.Resize(slots * sizes().on_host); }
  std::optional<Reservation> TryCharge(int64_t bytes) override;

  PagePool& pool_;
  const Reservation charge_;
  const int64_t window_bytes_;
  ElasticBuffer window_;
  ElasticBuffer slots_;
  std::map<const File*, ScatteredFile> files_;
  ReadQueue queue_;
  // The thread that opens a model loads what stays. From the first routing on, the user is the one that
  // computes.
  ReadQueue::Copier copier_ = ReadQueue::Copier::kThisThread;
};

}  // namespace ballast
