#pragma once

#include <cstdint>
#include <list>

#include "core/base/digest.h"
#include "core/catalog/model.h"
#include "core/memory/memory_manager.h"

namespace ballast {

// All that rendering, tokenizing and sizing an input depend on, apart from its request.
struct InputBasis {
  bool operator==(const InputBasis&) const = default;

  Digest files;
  int64_t context = 0;
  bool truncates = false;
  int64_t budget = 0;
};

// The prepared inputs of requests that wait for room, kept so that a new try need not tokenize again. They
// are the first thing that any commitment on the host displaces, those kept last first, so they keep nothing
// else from starting or growing. Only the scheduler's thread uses it.
class WaitingInputs final : public Reclaimer {
 public:
  // Where one request keeps its input.
  class Place {
   public:
    explicit Place(WaitingInputs& all) : all_(all) {}
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    virtual ~Place() { Withdraw(); }

   protected:
    InputBasis BasisOf(const Model& model) const;
    void Deposit(int64_t bytes);
    void Withdraw();

   private:
    friend class WaitingInputs;
    virtual void Drop() = 0;

    WaitingInputs& all_;
    std::list<Place*>::iterator position_;  // While it has bytes.
    int64_t bytes_ = 0;
  };

  // Make it before any other reclaimer of the host's commitments is added.
  explicit WaitingInputs(MemoryManager& memory);
  ~WaitingInputs() override;

  int64_t Reclaimable(DeviceId /*device*/) const override { return bytes_; }
  bool Reclaim(int64_t bytes, DeviceId device) override;

 private:
  MemoryManager& memory_;
  std::list<Place*> places_;
  int64_t bytes_ = 0;
};

}  // namespace ballast
