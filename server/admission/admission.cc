#include "server/admission/admission.h"

#include <algorithm>

namespace ballast {

int64_t AdmissionLimits::PeerBytes() const {
  constexpr int64_t kUnqueuedPeers = 1024;
  return std::min(budget / 16,
                  (max_queue + kUnqueuedPeers) * (Admission::kConnectionBytes + Admission::kCallBytes));
}

int64_t AdmissionLimits::BodyBytes() const {
  return Admission::BytesForBody(max_request_bytes) + std::min(budget / 64, 64 * kMiB);
}

void Admission::Resize(const AdmissionLimits& limits) {
  max_request_bytes = std::min<int64_t>(max_request_bytes, limits.max_request_bytes);
  peers.Resize(limits.PeerBytes());
  bodies.Resize(limits.BodyBytes());
  max_request_bytes = limits.max_request_bytes;
}

int64_t Admission::BytesForBody(int64_t size) {
  // Two forms exist at a time: slices and flat bytes, those and the message, that and the engine's request.
  // The last term covers what small fields and the strings of a batch cost beyond their bytes.
  return 2 * kKiB + 2 * size + size / 4 + std::min(64 * size, 256 * kKiB);
}

}  // namespace ballast
