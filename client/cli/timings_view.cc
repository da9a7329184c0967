#include "client/cli/timings_view.h"

namespace ballast {

std::string FormatSeconds(double seconds) {
  if (seconds < 0.01) return Format("{:.1f} ms", 1000 * seconds);
  return seconds < 1 ? Format("{:.0f} ms", 1000 * seconds) : Format("{:.1f} s", seconds);
}

std::string DescribeTimings(const v1::Timings& timings) {
  std::string text = Format("time: {} (queued {}, paging {}, prefill {}, decode {})\n",
                            FormatSeconds(timings.total_seconds()), FormatSeconds(timings.queued_seconds()),
                            FormatSeconds(timings.paging_seconds()), FormatSeconds(timings.prefill_seconds()),
                            FormatSeconds(timings.decode_seconds()));
  if (timings.has_paging_advice()) text += Printable(timings.paging_advice().text()) + '\n';
  return text;
}

}  // namespace ballast
