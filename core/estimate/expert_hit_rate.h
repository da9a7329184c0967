#pragma once

namespace ballast {

// The share of the experts that generated tokens need which are resident, when `share` of all of them are. It
// is interpolated from what ExpertPolicy achieves on the recorded routing of granite-3.1-1b-a400m-instruct,
// to which a test holds it. Both are from 0 to 1.
double ExpectedHitRate(double share);

}  // namespace ballast
