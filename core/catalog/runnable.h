#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/formats/tensor_data.h"
#include "core/memory/arena.h"
#include "core/memory/reservation.h"

namespace ballast {

struct ProgramCall {
  std::span<const TensorData> inputs;  // As ArrangeInputs() leaves them.
  // Asked between operators. Once it is true, the run throws kCancelled.
  std::function<bool()> abandoned;
  // Told the outputs' size before they are copied out. It may throw.
  std::function<void(int64_t)> before_outputs;
  int threads = 1;  // The most of the calling thread's team that its operators use.
};

// A program as LibTorch runs it. Its device's worker runs it, one call at a time.
class Runnable {
 public:
  virtual ~Runnable() = default;

  const std::vector<TensorForm>& inputs() const { return inputs_; }
  // Empty if only a run can tell.
  const std::vector<TensorForm>& outputs() const { return outputs_; }
  // What it commits on the host, beside its description and its placed weights.
  virtual int64_t held_bytes() const { return 0; }

  // Returns whether it had been marked before.
  bool MarkRun() { return std::exchange(has_run_, true); }
  // The arena of a run on the CPU. It also meters what LibTorch's libraries take from the heap, once the
  // `prepaid` bytes that the caller has charged for that are used up.
  virtual std::unique_ptr<Arena> OpenArena(Reservation reservation, int64_t prepaid) const = 0;
  // Leaves no trace for the next run. An operator's complaint throws kInvalidArgument.
  virtual std::vector<TensorData> Run(const ProgramCall& call) = 0;

 protected:
  std::vector<TensorForm> inputs_;
  std::vector<TensorForm> outputs_;

 private:
  bool has_run_ = false;
};

}  // namespace ballast
