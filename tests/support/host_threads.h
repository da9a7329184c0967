#pragma once

// A GPU's threads on the host: what core/torch/kernels/device_code.h declares. Each thread of a block is a
// fiber, which runs until it must wait. Which one runs next is left to chance, so a kernel that lacks a
// barrier goes wrong.

#include <cstdint>
#include <functional>
#include <random>
#include <source_location>

#include "core/torch/kernels/device_code.h"

namespace ballast {

// Says whether a barrier in the source holds, or is to be taken out.
using BarrierRule = std::function<bool(const std::source_location&)>;

// Runs `body` on each thread. It aborts if threads wait for each other for ever, an access is misaligned, or
// the block tells others that it has arrived too soon.
void RunBlock(int threads, gpu::BlockPlace place, const std::function<void()>& body, std::minstd_rand& dice,
              const BarrierRule& holds);

}  // namespace ballast
