#include "core/estimate/torch_bytes.h"

#include "core/base/units.h"

namespace ballast {

// Nearly all of it is the code and the tables that register its operators. A test holds it against the
// kernel's figures.
int64_t TorchBytes() {
#ifdef BALLAST_CUDA
  return 370 * kMiB;
#else
  return 110 * kMiB;
#endif
}

}  // namespace ballast
