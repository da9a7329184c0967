#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/weights/paging_counters.h"
#include "core/weights/residency_policy.h"

namespace ballast {

class ExpertCache;

// How the open models share one tier of memory: RAM for pages, a GPU's memory, or RAM for page-locked copies.
// It applies the residency policy, and counts each model's paging. Not thread-safe: each pager says what
// guards its tables.
class ShareTable {
 public:
  // What one model keeps in the tier.
  class Holder {
   public:
    virtual ~Holder() = default;
    // What counts against its share.
    virtual int64_t kept_bytes() const = 0;
    // What the report shows, which includes weights that are no part of a share.
    virtual int64_t resident_bytes() const = 0;
    // Gives up what it keeps beyond `share`.
    virtual void ShrinkTo(int64_t share) = 0;
    // A mixture's, or null.
    virtual const ExpertCache* experts() const { return nullptr; }
  };

  explicit ShareTable(DeviceId device) : device_(device) {}

  // `wanted` is the most that it could keep. Returns the counters of its model.
  std::shared_ptr<PagingCounters> Add(Holder& holder, const std::string& model, int64_t wanted);
  void Remove(const Holder& holder);
  void SetWanted(const Holder& holder, int64_t wanted);

  // Divides `capacity` as a model starts a pass, and shrinks every holder to its share. Returns this one's,
  // which it may grow to.
  int64_t BeginPass(const Holder& holder, bool looping, int64_t capacity);
  // Says that it drafts for another model, until it rests.
  void BeginDrafting(const Holder& holder);
  // Says that it plans no more passes.
  void Rest(const Holder& holder);
  // Shrinks it to nothing.
  void Release(Holder& holder);
  // Takes about `bytes` from the model whose next pass looks farthest off. False if no model keeps anything.
  bool Shrink(int64_t bytes);

  int64_t KeptBytes() const;
  // The part of that which is experts.
  int64_t ExpertBytes() const;
  std::vector<ModelPaging> Report() const;

 private:
  struct Member {
    Holder* holder;
    std::shared_ptr<PagingCounters> counters;
  };

  size_t IndexOf(const Holder& holder) const;

  const DeviceId device_;
  std::vector<Member> members_;
  std::vector<Residency> residencies_;  // One for each member, side by side as the policy takes them.
  PagingTable counters_;
  int64_t passes_ = 0;
};

}  // namespace ballast
