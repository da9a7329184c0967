#include "core/catalog/exported/program_footprint.h"

#include <algorithm>

#include "core/base/units.h"
#include "core/catalog/exported/operator_rules.h"
#include "core/os/mapped_file.h"

namespace ballast {
namespace {

enum class BlockKind : uint8_t { kTensor, kGuessedScratch, kWeight };

// Memory that lasts from one node to another.
struct Block {
  int64_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
  BlockKind kind = BlockKind::kTensor;
};

// Bounded so that the blocks of any program add up without overflow.
int64_t Bounded(int64_t bytes) { return std::min(RoundUp(bytes + 256, 4 * kKiB), kSaturated >> 14); }

class Tracer {
 public:
  Tracer(const Program& program, const SymbolValues& symbols)
      : program_(program), symbols_(symbols), owners_(program.values.size(), -1) {
    for (size_t at = 0; at < program.nodes.size(); ++at) Visit(program.nodes[at], at);
  }

  const std::vector<Block>& blocks() const { return blocks_; }
  int64_t results() const { return results_; }

 private:
  int64_t Add(int64_t bytes, size_t at, BlockKind kind = BlockKind::kTensor) {
    blocks_.push_back({Bounded(bytes), at, at, kind});
    return std::ssize(blocks_) - 1;
  }

  // The block that an operand is in, or -1. Adds its size to `bytes`.
  int64_t Read(const Operand& operand, size_t at, int64_t& bytes) {
    int64_t block = -1;
    Operand::ForEach<Operand::Value>(operand, [&](Operand::Value value) {
      bytes += Bounded(program_.values[value.id].Bytes(symbols_));
      block = owners_[value.id];
    });
    Operand::ForEach<Operand::Weight>(operand, [&](Operand::Weight weight) {
      bytes += Bounded(program_.weights[weight.index].bytes());
      if (weight.use >= 0)
        block = Add(program_.uses[weight.use].bytes() + 2 * kPageBytes, at, BlockKind::kWeight);
    });
    return block;
  }

  void Keep(const Operand& result, int64_t block, size_t at, int64_t& bytes) {
    Operand::ForEach<Operand::Value>(result, [&](Operand::Value value) {
      const ProgramValue& own = program_.values[value.id];
      int64_t& owner = owners_[value.id] = block;
      if (block == kOwnBlock) bytes += blocks_[owner = Add(own.Bytes(symbols_), at)].bytes;
      if (owner >= 0) blocks_[owner].last = std::max(blocks_[owner].last, own.last_use);
    });
  }

  void Visit(const Node& node, size_t at) {
    const bool sliced = node.kind >= Node::Kind::kProduct;
    std::vector<int64_t> sources;
    sources.reserve(node.operands.size());
    int64_t read = 0;
    for (size_t i = 0; i < node.operands.size(); ++i)
      sources.push_back(sliced && i == 1 ? -1 : Read(node.operands[i], at, read));
    const bool shares = SharesStorage(node, program_);
    int64_t written = 0;
    for (size_t i = 0; i < node.results.size(); ++i)
      Keep(node.results[i],
           node.kind == Node::Kind::kCopy ? sources[i]
           : shares                       ? sources[0]
                                          : kOwnBlock,
           at, written);
    results_ += written;
    if (Repacks(node)) Add(read + written, at, BlockKind::kGuessedScratch);
    // A weight that is written is copied first, and the copy is kept to the end.
    if (shares && BaseName(node.target).ends_with('_') && node.operands[0].get<Operand::Weight>() != nullptr)
      blocks_[Add(read, at)].last = program_.nodes.size();
  }

  static constexpr int64_t kOwnBlock = -2;

  const Program& program_;
  const SymbolValues& symbols_;
  std::vector<int64_t> owners_;  // Each value's block.
  std::vector<Block> blocks_;
  int64_t results_ = 0;
};

}  // namespace

ProgramFootprint::ProgramFootprint(const Program& program, const SymbolValues& symbols) {
  const Tracer tracer(program, symbols);
  all_tensors = tracer.results();
  const auto peak_of = [&](std::initializer_list<BlockKind> kinds) {
    std::vector<int64_t> changes(program.nodes.size() + 2);
    for (const Block& block : tracer.blocks()) {
      if (std::ranges::count(kinds, block.kind) == 0) continue;
      changes[block.first] += block.bytes;
      changes[block.last + 1] -= block.bytes;
    }
    int64_t live = 0;
    int64_t peak = 0;
    for (const int64_t change : changes) {
      live += change;
      peak = std::max(peak, std::min(live, kSaturated));
    }
    return peak;
  };
  tensors = peak_of({BlockKind::kTensor, BlockKind::kGuessedScratch});
  certain = peak_of({BlockKind::kTensor});
  whole_weights = peak_of({BlockKind::kWeight});
}

}  // namespace ballast
