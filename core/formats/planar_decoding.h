#pragma once

#include <cstddef>
#include <cstdint>

#include "core/formats/encoding.h"
#include "core/formats/planes.h"
#include "core/kernels/matmul_decoded.h"

namespace ballast {

// Fills a panel from a slice of a matrix in a planar encoding: its stored `rows`, of that `width`, and their
// `planes`. It reads nothing outside them whatever they hold, and does not throw.
void DecodePlanar(const Encoding& encoding, int64_t width, const std::byte* rows, const PlaneSlices& planes,
                  const Panel& panel);

// The product with such a slice, by the kernel that suits it. The rest is as MultiplyDecoded() takes it.
void MultiplyPlanar(const Product& product, const Encoding& encoding, const std::byte* rows,
                    const PlaneSlices& planes, const PackedInput* packed, int64_t first_input);

}  // namespace ballast
