#include "core/estimate/expert_hit_rate.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace ballast {

double ExpectedHitRate(double share) {
  struct Point {
    double share;
    double hit_rate;
  };
  constexpr auto kRecorded = std::to_array<Point>({{0, 0},
                                                   {0.0625, 0.17},
                                                   {0.125, 0.29},
                                                   {0.25, 0.49},
                                                   {0.375, 0.65},
                                                   {0.5, 0.78},
                                                   {0.75, 0.94},
                                                   {1, 1}});
  const Point* after =
      std::ranges::lower_bound(kRecorded.begin() + 1, kRecorded.end() - 1, share, {}, &Point::share);
  const Point* before = after - 1;
  return std::lerp(before->hit_rate, after->hit_rate,
                   (share - before->share) / (after->share - before->share));
}

}  // namespace ballast
