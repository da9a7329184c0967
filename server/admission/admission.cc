#include "server/admission/admission.h"

#include <algorithm>

namespace ballast {

void Admission::Resize(const Allowances& allowances) {
  max_request_bytes = std::min<int64_t>(max_request_bytes, allowances.max_request_bytes);
  peers.Resize(allowances.peers);
  bodies.Resize(allowances.bodies);
  growing.Resize(allowances.bodies - Allowances::BytesForBody(allowances.max_request_bytes));
  max_request_bytes = allowances.max_request_bytes;
}

}  // namespace ballast
