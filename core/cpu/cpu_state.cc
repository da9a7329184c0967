// The parts of CpuOps that read and write sequences' state.

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/cpu/cpu_ops.h"
#include "core/kernels/scan.h"

namespace ballast {

std::byte* CpuOps::StagingFor(const SequenceState& state) {
  if (staging_.rows().data == nullptr && batch_.spilled)
    staging_ = Activation(state.shape().staged_slabs(), state.shape().slab_bytes / 4);
  return reinterpret_cast<std::byte*>(staging_.rows().data);
}

void CpuOps::AttendWithinSegment(Attention attention, const Rows& keys, const Rows& values,
                                 const Segment& segment) const {
  const KvLayout layout{network_.kv_heads, network_.head_size, DType::kF32};
  const Activation storage(CeilDiv(segment.count, kBlockTokens), layout.block_bytes() / 4);
  const Rows& block_rows = storage.rows();
  std::fill_n(block_rows.data, block_rows.count * block_rows.width, 0);
  std::vector<std::byte*> blocks(block_rows.count);
  for (int64_t i = 0; i < block_rows.count; ++i) blocks[i] = reinterpret_cast<std::byte*>(block_rows[i]);
  attention.state = {layout, blocks};
  attention.causal = network_.causal;
  std::vector<int32_t> ranks = {0};
  for (const uint8_t attended : segment.attended) ranks.push_back(ranks.back() + attended);
  attention.ranks = ranks;

  // Masked tokens still ask, but are left out of the state. Each run of the others is stored at once.
  const auto begin = segment.attended.begin();
  for (auto run = begin; run != segment.attended.end();) {
    const auto run_end = std::find(run, segment.attended.end(), 0);
    const int64_t count = run_end - run;
    if (count > 0)
      StoreKv(attention.state, attention.length, keys.Slice(run - begin, count),
              values.Slice(run - begin, count));
    attention.length += count;
    run = count > 0 ? run_end : run + 1;
  }
  ballast::Attend({&attention, 1});
}

void CpuOps::Remember(SequenceState& state, int64_t layer, const Rows& keys, const Rows& values) {
  const int64_t start = state.size() - keys.count;
  state.Update(layer, start / kBlockTokens, CeilDiv(state.size(), kBlockTokens), StagingFor(state),
               [&](int64_t first, std::span<std::byte* const> slabs) {
                 const int64_t from = std::max(start, first * kBlockTokens);
                 const int64_t count =
                     std::min(state.size(), (first + std::ssize(slabs)) * kBlockTokens) - from;
                 StoreKv({layout_, slabs, first}, from, keys.Slice(from - start, count),
                         values.Slice(from - start, count));
               });
}

Activation CpuOps::Attend(const Activation& queries, const Activation& keys, const Activation& values,
                          int64_t layer) {
  Activation out(queries.rows().count, queries.rows().width);
  // Sequences that are all in memory attend together, since one token alone is too little to share among
  // threads.
  std::vector<Attention> together;
  std::vector<std::vector<std::byte*>> their_slabs;
  for (const Segment& segment : batch_.segments) {
    const auto own = [&](const Activation& x) { return x.rows().Slice(segment.first_row, segment.count); };
    Attention attention{.queries = own(queries),
                        .out = own(out),
                        .window = network_.blocks[layer].window,
                        .scale = network_.blocks[layer].attention_scale};
    if (segment.state == nullptr) {
      AttendWithinSegment(attention, own(keys), own(values), segment);
      continue;
    }
    SequenceState& state = *segment.state;
    Remember(state, layer, own(keys), own(values));
    attention.length = state.size();
    const int64_t first =
        attention.window == 0
            ? 0
            : std::max<int64_t>(state.size() - segment.count + 1 - attention.window, 0) / kBlockTokens;
    const bool streams = batch_.spilled && state.spilled();
    const Activation carry = streams ? Activation(segment.count, 2 * network_.heads) : Activation();
    attention.carry = carry.rows();
    state.Read(layer, first, CeilDiv(state.size(), kBlockTokens), StagingFor(state),
               [&](int64_t block, std::span<std::byte* const> slabs) {
                 attention.state = {
                     layout_, streams ? slabs : their_slabs.emplace_back(slabs.begin(), slabs.end()), block};
                 attention.resumes = block > first;
                 streams ? ballast::Attend({&attention, 1}) : together.push_back(attention);
               });
  }
  ballast::Attend(together);
  return out;
}

void CpuOps::Recur(int64_t layer, int64_t offset, int64_t floats,
                   const std::function<void(int64_t, int64_t, float*)>& advance) {
  for (const Segment& segment : batch_.segments) {
    segment.state->Update(
        layer, 0, 1, StagingFor(*segment.state), [&](int64_t /*block*/, std::span<std::byte* const> slabs) {
          float* state = reinterpret_cast<float*>(slabs[0]) + offset;
          segment.Traverse([&](int64_t row, int64_t count) { advance(row, count, state); },
                           [&](StateBlock& copy) {
                             std::memcpy(copy.slab(layer).data() + 4 * offset, state, 4 * floats);
                           });
        });
  }
}

void CpuOps::Convolve(const Activation& x, int64_t layer) {
  const MixerSpec& mixer = network_.blocks[layer].mixer;
  Recur(layer, 0, network_.scan.conv_floats(), [&](int64_t row, int64_t count, float* past) {
    ballast::Convolve(x.rows().Slice(row, count), network_.scan.conv_width, weights_.Vector(mixer.conv),
                      weights_.Vector(mixer.conv_bias), past);
  });
}

Activation CpuOps::Scan(const Activation& x, const Activation& step, const Activation& write,
                        const Activation& read, int64_t layer) {
  const MixerSpec& mixer = network_.blocks[layer].mixer;
  const ScanSpec& spec = network_.scan;
  Activation out(x.rows().count, spec.channels);
  Recur(layer, spec.conv_floats(), spec.channels * spec.state_size,
        [&](int64_t row, int64_t count, float* state) {
          const auto own = [&](const Activation& all) { return all.rows().Slice(row, count); };
          ballast::Scan({spec, own(x), own(step), own(write), own(read), own(out),
                         weights_.Vector(mixer.step_bias), weights_.Vector(mixer.decay),
                         weights_.Vector(mixer.skip), state});
        });
  return out;
}

}  // namespace ballast
