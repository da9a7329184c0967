#pragma once

#include <ATen/core/Tensor.h>

#include "core/formats/reordering.h"

namespace ballast {

// to += from, or to = if `overwrite`, where the columns of `from` are in the stored order and those of `to`
// in the network's. Their types may differ.
void RestoreColumns(const at::Tensor& from, const Reordering& order, const at::Tensor& to, bool overwrite);

// `x` as `type`, with its columns in the stored order. It is `x` itself if that changes nothing.
at::Tensor InStoredOrder(const at::Tensor& x, const Reordering& order, at::ScalarType type);

}  // namespace ballast
