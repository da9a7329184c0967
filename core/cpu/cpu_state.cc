#include "core/cpu/cpu_state.h"

#include <algorithm>
#include <cstring>

namespace ballast {
namespace {

// An encoder's keys and values last for one layer of one segment.
void AttendWithinSegment(Attention attention, const AttentionSpec& spec, const Rows& keys, const Rows& values,
                         const Segment& segment) {
  const KvLayout layout{spec.kv_heads, spec.head_size, KvType::kF32};
  const Activation storage(CeilDiv(segment.count, kBlockTokens), layout.block_bytes() / 4);
  const Rows& block_rows = storage.rows();
  std::fill_n(block_rows.data, block_rows.count * block_rows.width, 0);
  std::vector<std::byte*> blocks(block_rows.count);
  for (int64_t i = 0; i < block_rows.count; ++i) blocks[i] = reinterpret_cast<std::byte*>(block_rows[i]);
  attention.state = {layout, blocks};
  attention.causal = spec.causal;
  std::vector<int32_t> ranks = {0};
  for (const uint8_t attended : segment.attended) ranks.push_back(ranks.back() + attended);
  attention.ranks = ranks;
  std::vector<int32_t> places;
  for (int32_t token = 0; spec.bias && token < segment.count; ++token) {
    if (segment.attended[token] != 0) places.push_back(token);
  }
  attention.bias.places = places;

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
  Attend({&attention, 1});
}

// Some of a segment's queries, which attend at once.
struct QueryRun {
  // Gives it what it sees of a run of the state's slabs. False if that is nothing.
  bool See(int64_t block, std::span<std::byte* const> slabs) {
    const int64_t first = std::max(block, first_block);
    const int64_t end = std::min(block + std::ssize(slabs), CeilDiv(attention.length, kBlockTokens));
    if (first >= end) return false;
    attention.state.blocks = slabs.subspan(first - block, end - first);
    attention.state.first = first;
    attention.resumes = first > first_block;
    return true;
  }

  Attention attention;
  int64_t first_block = 0;
};

// With drafts each token attends by itself, since how its context is cut into spans depends on its position.
std::vector<QueryRun> SplitQueries(const Attention& whole, const Segment& segment, const StateGroup& group) {
  const int64_t count = segment.drafted > 0 ? 1 : segment.count;
  std::vector<QueryRun> runs;
  for (int64_t row = 0; row < segment.count; row += count) {
    Attention part = whole;
    part.queries = whole.queries.Slice(row, count);
    part.out = whole.out.Slice(row, count);
    if (whole.carry.data != nullptr) part.carry = whole.carry.Slice(row, count);
    part.length = whole.length - (segment.count - row - count);
    runs.push_back({part, group.FirstBlock(part.length - count)});
  }
  return runs;
}

}  // namespace

CpuState::CpuState(const Batch& batch) : batch_(batch), shape_(batch.shape()) {
  if (batch.spilled) staging_ = Activation(1, batch.staging_bytes() / 4);
}

void CpuState::Remember(SequenceState& state, int64_t layer, const KvLayout& layout, const Rows& keys,
                        const Rows& values) {
  const int64_t start = state.size() - keys.count;
  state.Update(layer, start / kBlockTokens, CeilDiv(state.size(), kBlockTokens), staging(),
               [&](int64_t first, std::span<std::byte* const> slabs) {
                 const int64_t from = std::max(start, first * kBlockTokens);
                 const int64_t count =
                     std::min(state.size(), (first + std::ssize(slabs)) * kBlockTokens) - from;
                 StoreKv({layout, slabs, first}, from, keys.Slice(from - start, count),
                         values.Slice(from - start, count));
               });
}

void CpuState::Attend(const Rows& queries, const Rows& keys, const Rows& values, const AttentionSpec& spec,
                      const WeightStore& weights, const Rows& out) {
  // Sequences that are all in memory attend together, since one token alone is too little to share among
  // threads.
  std::vector<Attention> together;
  std::vector<KvWrite> their_tokens;
  std::vector<std::vector<std::byte*>> their_slabs;
  const int64_t floats = SpanSumFloats(spec, shape_.longest);
  const Activation span_sums =
      floats * shape_.decodes() > 0 ? Activation(shape_.decodes(), floats) : Activation();
  int64_t decodes = 0;
  for (const Segment& segment : batch_.segments) {
    const auto own = [&](const Rows& all) { return all.Slice(segment.first_row, segment.count); };
    Attention attention{.queries = own(queries),
                        .out = own(out),
                        .window = spec.window,
                        .scale = spec.scale,
                        .sinks = weights.Vector(spec.sinks)};
    if (spec.bias) attention.bias = {weights.Vector(spec.bias->table), spec.bias->buckets};
    if (segment.state == nullptr) {
      AttendWithinSegment(attention, spec, own(keys), own(values), segment);
      continue;
    }

    SequenceState& state = *segment.state;
    const KvLayout layout{spec.kv_heads, spec.head_size, state.layout().kv_dtype()};
    const bool streams = batch_.spilled && state.spilled();
    if (streams && !spec.borrows_cache) Remember(state, spec.layer, layout, own(keys), own(values));
    const Activation carry = streams ? Activation(segment.count, 2 * spec.heads) : Activation();
    attention.state.layout = layout;
    attention.length = state.size();
    attention.carry = carry.rows();
    std::vector<QueryRun> runs = SplitQueries(attention, segment, state.layout().GroupOf(spec.layer));
    if (floats > 0 && segment.count == 1 + segment.drafted &&
        std::ranges::count(batch_.logit_rows, segment.first_row) > 0) {
      for (QueryRun& run : runs) run.attention.span_sums = span_sums.rows()[decodes++];
    }
    const auto attend = [&](int64_t block, std::span<std::byte* const> slabs) {
      std::vector<Attention> at_once;
      if (!streams) slabs = their_slabs.emplace_back(slabs.begin(), slabs.end());
      for (QueryRun& run : runs) {
        if (run.See(block, slabs)) (streams ? at_once : together).push_back(run.attention);
      }
      ballast::Attend(at_once);
      if (!streams && !spec.borrows_cache)
        their_tokens.push_back(
            {{layout, slabs, block}, state.size() - segment.count, own(keys), own(values)});
    };
    state.Read(spec.layer, runs.front().first_block, CeilDiv(state.size(), kBlockTokens), staging(), attend);
  }
  StoreKv(their_tokens);
  ballast::Attend(together);
}

void CpuState::WithState(SequenceState& state, const Recurrence& recurrence,
                         const std::function<void(float*)>& visit) {
  state.Update(recurrence.layer, 0, 1, staging(), [&](int64_t /*block*/, std::span<std::byte* const> slabs) {
    visit(reinterpret_cast<float*>(slabs[0]) + recurrence.offset);
  });
}

void CpuState::Recur(const Recurrence& recurrence) {
  const Activation kept = shape_.drafted > 0 ? Activation(shape_.drafted, recurrence.width()) : Activation();
  const Activation trial = shape_.drafted > 0 ? Activation(1, recurrence.floats) : Activation();
  int64_t kept_rows = 0;
  for (const Segment& segment : batch_.segments) {
    WithState(*segment.state, recurrence, [&](float* state) {
      segment.Traverse(
          recurrence.layer, [&](int64_t row, int64_t count) { recurrence.Run(row, count, state); },
          [&](const StateBlock& copy, int64_t slab) {
            std::memcpy(copy.slab(slab).data() + 4 * recurrence.offset, state, 4 * recurrence.floats);
          });
      if (segment.drafted == 0) return;
      const Rows place = kept.rows().Slice(kept_rows, segment.drafted);
      kept_rows += segment.drafted;
      replays_.push_back({&segment, kept, recurrence.CopyInto(place, segment.first_drafted_row())});
      std::copy_n(state, recurrence.floats, trial.rows().data);
      recurrence.Run(segment.first_drafted_row(), segment.drafted, trial.rows().data);
    });
  }
}

void CpuState::Accept(const Segment& segment, int64_t count) {
  for (const Replay& replay : replays_) {
    if (replay.segment != &segment || count == 0) continue;
    WithState(*segment.state, replay.recurrence,
              [&](float* state) { replay.recurrence.Run(0, count, state); });
  }
}

}  // namespace ballast
