#include "core/catalog/exported/weight_uses.h"

#include <algorithm>
#include <map>

#include "core/base/units.h"
#include "core/catalog/exported/operator_rules.h"

namespace ballast {
namespace {

using Kind = Node::Kind;

// A longer row would leave too few in a slice.
constexpr int64_t kLongestRow = kMiB;

bool IsLargeMatrix(const Program& program, const Operand* operand) {
  const auto* own = operand == nullptr ? nullptr : operand->get<Operand::Weight>();
  if (own == nullptr) return false;
  const ProgramWeight& weight = program.weights[own->index];
  return weight.sizes.size() == 2 && weight.bytes() >= ProgramStorage::kLeastPaged &&
         IsRowMajor(weight.sizes, weight.strides) && weight.bytes() / weight.sizes[0] <= kLongestRow;
}

bool Transposes(const Node& node) {
  const auto is = [](const Operand* dim, int64_t index) {
    return dim != nullptr && dim->get<int64_t>() != nullptr && (*dim->get<int64_t>() & 1) == index;
  };
  if (node.target == "aten.transpose.int")
    return is(node.Find("dim0"), 0) ? is(node.Find("dim1"), 1) : is(node.Find("dim1"), 0);
  if (node.target != "aten.permute.default")
    return node.target == "aten.t.default" || node.target == "aten.numpy_T.default";
  const auto* dims = node.Find("dims") == nullptr ? nullptr : node.Find("dims")->get<Operand::List>();
  return dims != nullptr && dims->size() == 2 && is(dims->data(), 1);
}

class Slicer {
 public:
  explicit Slicer(Program& program) : program_(program) {}

  void Visit(Node& node) {
    if (Transposes(node) && IsLargeMatrix(program_, node.Find("self")) && node.results.size() == 1) {
      if (const auto* result = node.results[0].get<Operand::Value>()) transposed_[result->id] = &node;
    } else if (node.autocast != ElementType::kUnknown) {
      return;
    } else if (node.target == "aten.embedding.default") {
      Rewrite(node, Kind::kLookup, "indices", node.Find("weight"), "");
    } else if (node.target == "aten.linear.default") {
      Rewrite(node, Kind::kProduct, "input", node.Find("weight"), "bias");
    } else if (node.target == "aten.addmm.default" && node.operands.size() == 3) {
      RewriteProduct(node, "mat1", "mat2", "self");
    } else if (node.target == "aten.mm.default" || node.target == "aten.matmul.default") {
      RewriteProduct(node, "self", node.Find("other") != nullptr ? "other" : "mat2", "");
    }
  }

  // Once the last uses are known.
  void DropUnusedTransposes() {
    for (const auto& [value, node] : transposed_) {
      if (&program_.nodes[std::min(program_.values[value].last_use, program_.nodes.size() - 1)] == node &&
          program_.values[value].last_use < program_.nodes.size())
        *node = {.kind = Kind::kCopy};
    }
  }

 private:
  void Rewrite(Node& node, Kind kind, std::string_view input, const Operand* weight,
               std::string_view bias) const {
    if (!IsLargeMatrix(program_, weight) || node.Find(input) == nullptr) return;
    node.operands = {*node.Find(input), *weight, node.Find(bias) != nullptr ? *node.Find(bias) : Operand()};
    node.names.clear();
    node.kind = kind;
  }

  // A decomposed graph multiplies by the transpose of a linear layer's weight.
  void RewriteProduct(Node& node, std::string_view input, std::string_view matrix,
                      std::string_view bias) const {
    const Operand* right = node.Find(matrix);
    const auto* value = right == nullptr ? nullptr : right->get<Operand::Value>();
    if (value != nullptr && transposed_.contains(value->id)) {
      Rewrite(node, Kind::kProduct, input, transposed_.at(value->id)->Find("self"), bias);
    } else {
      Rewrite(node, Kind::kInputMajorProduct, input, right, bias);
    }
  }

  Program& program_;
  std::map<ValueId, Node*> transposed_;
};

void FindLastUses(Program& program) {
  for (size_t at = 0; at <= program.nodes.size(); ++at) {
    const auto note = [&](const Operand& operand) {
      Operand::ForEach<Operand::Value>(operand,
                                       [&](Operand::Value value) { program.values[value.id].last_use = at; });
    };
    if (at < program.nodes.size()) {
      std::ranges::for_each(program.nodes[at].operands, note);
      std::ranges::for_each(program.nodes[at].results, note);
    } else {
      for (const ProgramPort& output : program.outputs) note(output.operand);
    }
  }
}

void AddUse(Program& program, size_t node, Operand::Weight& operand, bool by_rows) {
  const ProgramWeight& weight = program.weights[operand.index];
  const ProgramStorage& storage = program.storages[weight.storage];
  if (storage.small()) return;
  operand.use = static_cast<int32_t>(program.uses.size());
  program.uses.push_back(by_rows ? WeightReading{operand.index, node,
                                                 storage.offset + weight.storage_offset * SizeOf(weight.type),
                                                 weight.sizes[0], weight.bytes() / weight.sizes[0], true}
                                 : WeightReading{operand.index, node, storage.offset, storage.bytes});
}

void ListUses(Program& program) {
  for (size_t at = 0; at < program.nodes.size(); ++at) {
    Node& node = program.nodes[at];
    const bool sliced = node.kind >= Kind::kProduct;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (sliced && i == 1) continue;
      Operand::ForEach<Operand::Weight>(node.operands[i],
                                        [&](Operand::Weight& weight) { AddUse(program, at, weight, false); });
    }
    // The other operands are in hand before the first slice is read.
    if (sliced) AddUse(program, at, std::get<Operand::Weight>(node.operands[1].content), true);
  }
}

}  // namespace

void ArrangeUses(Program& program) {
  Slicer slicer(program);
  for (Node& node : program.nodes) slicer.Visit(node);
  FindLastUses(program);
  slicer.DropUnusedTransposes();
  ListUses(program);
}

}  // namespace ballast
