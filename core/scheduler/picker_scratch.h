#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "core/memory/memory_manager.h"
#include "core/nn/step_size.h"

namespace ballast {

// The memory that so many threads pick tokens in, which is charged to the step. It is not cleared, so the
// pages that a pick does not use cost nothing.
class PickerScratch {
 public:
  PickerScratch(MemoryManager& memory, int64_t vocabulary, int64_t pickers)
      : charge_(memory.Charge(Purpose::kActivations, SamplerBytes(vocabulary, pickers))),
        floats_of_each_(PickerFloats(vocabulary)),
        floats_(std::make_unique_for_overwrite<Floats>(pickers * floats_of_each_)) {}

  std::span<float> Of(int64_t picker) const {
    return std::span(&floats_[picker * floats_of_each_], floats_of_each_);
  }

 private:
  using Floats = float[];  // NOLINT(*-avoid-c-arrays)

  const Reservation charge_;
  const int64_t floats_of_each_;
  const std::unique_ptr<Floats> floats_;
};

}  // namespace ballast
