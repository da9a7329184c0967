#include "core/torch/gpu/kernel_shortlists.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/base/error.h"
#include "core/kernels/unaligned.h"

namespace ballast {
namespace {

// Puts candidates in their rows, from the `first` of them all.
void Scatter(std::span<const gpu::ShortlistRow> lists, int64_t first, std::span<const std::byte> bytes,
             const Rows& logits) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(gpu::Candidate), ++first) {
    while (first >= lists[0].first_candidate + lists[0].named + lists[0].highest) lists = lists.subspan(1);
    const auto [id, logit] = ReadUnaligned<gpu::Candidate>(&bytes[at]);
    if (id < 0 || id >= logits.width)
      Fail(ErrorCode::kInternal, "the GPU has chosen token {}, which is none", id);
    // A named token may be among the highest too, without its logit.
    if (logit != -HUGE_VALF) logits[lists[0].row][id] = logit;
  }
}

}  // namespace

void DownloadShortlisted(GpuStep& step, const at::Tensor& logits, std::span<const Shortlist> shortlists,
                         float* to) {
  const Rows on_host{to, logits.size(0), logits.size(1), logits.size(1)};
  int64_t next = 0;
  const auto download_until = [&](int64_t end) {
    if (next < end) step.Download(logits.slice(0, next, end), on_host[next]);
    next = end + 1;
  };
  std::vector<gpu::ShortlistRow> lists;
  std::vector<int32_t> named;
  int64_t count = 0;
  for (const Shortlist& list : shortlists) {
    download_until(list.row);
    std::fill_n(on_host[list.row], on_host.width, -HUGE_VALF);
    lists.push_back({Count(list.row), Count(std::ssize(named)), Count(std::ssize(list.named)),
                     Count(list.highest), Count(count)});
    named.insert(named.end(), list.named.begin(), list.named.end());
    count += std::ssize(list.named) + list.highest;
  }
  download_until(on_host.count);
  if (lists.empty()) return;

  const at::Tensor own_lists = step.Upload(lists);
  const at::Tensor own_named = step.Upload(named);
  const at::Tensor candidates = step.New({count * int64_t{sizeof(gpu::Candidate)}}, at::kByte);
  step.Launch({gpu::KernelKind::kShortlist}, {std::ssize(lists), 1, 1},
              gpu::ShortlistArguments{ValuesOf(logits), ElementsOf<gpu::ShortlistRow>(own_lists),
                                      ElementsOf<int32_t>(own_named), ElementsOf<gpu::Candidate>(candidates),
                                      Count(on_host.width)});
  step.Flush();
  step.ring().Fetch(DataOf(candidates), candidates.numel(),
                    [lists = std::move(lists), on_host](int64_t offset, std::span<const std::byte> bytes) {
                      Scatter(lists, offset / int64_t{sizeof(gpu::Candidate)}, bytes, on_host);
                    });
}

}  // namespace ballast
