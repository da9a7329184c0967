#include "server/admission/admission.h"

#include <algorithm>

namespace ballast {

void Admission::Resize(const AdmissionLimits& limits) {
  max_request_bytes = std::min<int64_t>(max_request_bytes, limits.max_request_bytes);
  peers.Resize(limits.PeerBytes());
  bodies.Resize(limits.BodyBytes());
  max_request_bytes = limits.max_request_bytes;
}

}  // namespace ballast
