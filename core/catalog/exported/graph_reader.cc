#include "core/catalog/exported/graph_reader.h"

#include <algorithm>
#include <array>
#include <limits>
#include <ranges>

#include "core/base/error.h"
#include "core/catalog/exported/operator_rules.h"

namespace ballast {
namespace {

constexpr int64_t kLeastInt = std::numeric_limits<int64_t>::min();
constexpr int64_t kMostInt = std::numeric_limits<int64_t>::max();

double ReadFloat(const JsonValue& number) {
  if (!number.is_string()) return number.Number();
  constexpr std::array<std::string_view, 3> kNames = {"Infinity", "-Infinity", "NaN"};
  using Limits = std::numeric_limits<double>;
  return std::array{Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()}[number.OneOf(kNames)];
}

// Missing for a constant.
JsonValue NameOf(const JsonValue& argument) {
  const auto [kind, content] = OnlyMember(argument);
  if (kind == "as_tensor") return content["name"];
  return kind.starts_with("as_sym_") && content.is_object() ? content["as_name"] : JsonValue();
}

// The outputs of a node that runs a subgraph are written one by one, or as one list.
std::vector<std::pair<std::string, bool>> NamesOfOutputs(const JsonValue& node) {
  std::vector<std::pair<std::string, bool>> names;
  for (const JsonValue& output : node["outputs"].Items()) {
    for (const JsonValue& tensor : output["as_tensors"].AsList())
      names.emplace_back(tensor["name"].String(), true);
    if (!output["as_tensors"].present())
      names.emplace_back(NameOf(output).StringOr(""), output["as_tensor"].present());
  }
  return names;
}

JsonValue ArgumentAt(const JsonValue& node, size_t index) {
  const std::vector<JsonValue> inputs = node["inputs"].Items();
  if (index >= inputs.size()) node["inputs"].Refuse("which are too few");
  return inputs[index]["arg"];
}

}  // namespace

std::pair<std::string, JsonValue> OnlyMember(const JsonValue& choice) {
  auto members = choice.Members();
  if (members.size() != 1) choice.Refuse("but one member is expected");
  return std::move(members[0]);
}

ElementType ReadElementType(const JsonValue& code) {
  const auto type = static_cast<ElementType>(code.Int(1, 255));
  if (SizeOf(type) == 0) code.Refuse("which is a dtype that is not supported");
  return type;
}

SizeExpression ReadSize(const JsonValue& size, Program& program) {
  if (size["as_int"].present()) return SizeExpression(size["as_int"].Int(0, kSaturated));
  const JsonValue formula = size["as_expr"];
  const std::string text = formula["expr_str"].String();
  program.charge.Grow(64 * std::ranges::count_if(text, [](char c) { return c == '(' || c == ','; }) +
                      2 * std::ssize(text));
  SizeExpression expression = SizeExpression::Parse(text);
  if (const auto range = program.symbols.find(expression.symbol()); range != program.symbols.end())
    range->second.example = formula["hint"]["as_int"].IntOr(range->second.example, 0, kSaturated);
  return expression;
}

void GraphReader::Bind(const JsonValue& argument, const Operand& operand) {
  if (const JsonValue name = NameOf(argument); name.present()) scope_[name.String()] = operand;
}

Operand GraphReader::DefineNamed(const std::string& name, bool tensor) {
  ProgramValue value;
  if (const JsonValue meta = graph_["tensor_values"][name]; tensor && meta.present()) {
    value.type = ReadElementType(meta["dtype"]);
    const auto example = [](const JsonValue& size) {
      return (size["as_int"].present() ? size : size["as_expr"]["hint"])["as_int"].IntOr(2, 0, kSaturated);
    };
    Shape sizes;
    Shape strides;
    for (const JsonValue& size : meta["sizes"].Items()) {
      value.sizes.push_back(ReadSize(size, program_));
      sizes.push_back(example(size));
    }
    for (const JsonValue& stride : meta["strides"].Items()) strides.push_back(example(stride));
    value.contiguous = IsRowMajor(sizes, strides);
  }
  program_.charge.Grow(256 + 128 * std::ssize(value.sizes));
  program_.values.push_back(std::move(value));
  return scope_[name] = {Operand::Value{static_cast<ValueId>(program_.values.size() - 1)}};
}

Operand GraphReader::Define(const JsonValue& argument) {
  if (const JsonValue name = NameOf(argument); name.present())
    return DefineNamed(name.String(), argument["as_tensor"].present());
  const auto [kind, content] = OnlyMember(argument);
  if (!content.is_array()) return {};
  Operand::List items;
  for (const JsonValue& item : content.Items())
    items.push_back(
        DefineNamed(item[kind == "as_tensors" ? "name" : "as_name"].String(), kind == "as_tensors"));
  return {std::move(items)};
}

Operand GraphReader::Named(const JsonValue& name) const {
  const auto found = scope_.find(name.String());
  if (found == scope_.end()) name.Refuse("which nothing before it defines");
  return found->second;
}

Operand GraphReader::ReadItem(std::string_view kind, const JsonValue& content) const {
  if (kind == "as_none") return {};
  if (kind == "as_tensor") return Named(content["name"]);
  if (kind == "as_name") return Named(content);
  if (kind.starts_with("as_sym_") || kind == "as_optional_tensor") return ReadOperand(content);
  if (kind == "as_int") return {content.Int(kLeastInt, kMostInt)};
  if (kind == "as_float") return {ReadFloat(content)};
  if (kind == "as_bool") return {content.Bool()};
  if (kind == "as_string") return {content.String()};
  if (kind == "as_complex") return {std::complex(ReadFloat(content["real"]), ReadFloat(content["imag"]))};
  if (kind == "as_scalar_type") return {ReadElementType(content)};
  if (kind == "as_memory_format") return {Operand::MemoryFormat{content.Int(1, 4)}};
  if (kind == "as_device") return {Operand::Device()};
  if (kind != "as_layout") content.Refuse("which is a kind of argument that is not supported");
  content.RefuseUnless("7");
  return {Operand::Strided()};
}

Operand GraphReader::ReadOperand(const JsonValue& argument) const {
  const auto [kind, content] = OnlyMember(argument);
  if (!content.is_array()) return ReadItem(kind, content);
  Operand::List items;
  for (const JsonValue& item : content.Items())
    items.push_back(ReadItem(kind.substr(0, kind.size() - 1), item));
  program_.charge.Grow(std::ssize(items) * 128);
  return {std::move(items)};
}

Operand::List GraphReader::Inline(const JsonValue& argument, const Operand::List& inputs,
                                  ElementType autocast) {
  GraphReader inner(program_, argument["as_graph"]["graph"], autocast);
  const std::vector<JsonValue> names = inner.graph_["inputs"].Items();
  if (names.size() != inputs.size())
    inner.graph_["inputs"].Refuse(Format("but it is given {}", inputs.size()));
  for (size_t i = 0; i < names.size(); ++i) inner.Bind(names[i], inputs[i]);
  return inner.ReadNodes();
}

void GraphReader::ReadWrapper(const JsonValue& node, size_t graph_at, ElementType autocast) {
  Operand::List inputs;
  for (const JsonValue& input : node["inputs"].Items() | std::views::drop(graph_at + 1))
    inputs.push_back(ReadOperand(input["arg"]));
  const Operand::List results = Inline(ArgumentAt(node, graph_at), inputs, autocast);
  const auto names = NamesOfOutputs(node);
  for (size_t i = 0; i < std::min(names.size(), results.size()); ++i) scope_[names[i].first] = results[i];
}

void GraphReader::ReadCond(const JsonValue& node) {
  std::vector<Node>& nodes = program_.nodes;
  const Operand given = ReadOperand(ArgumentAt(node, 3));
  const Operand::List inputs =
      given.get<Operand::List>() != nullptr ? *given.get<Operand::List>() : Operand::List{given};
  size_t jump = nodes.size();
  nodes.push_back(
      {.kind = Node::Kind::kJump, .target = "cond", .operands = {ReadOperand(ArgumentAt(node, 0))}});
  Operand::List results;
  for (const auto& [name, tensor] : NamesOfOutputs(node)) results.push_back(DefineNamed(name, tensor));
  for (const size_t branch : {1, 2}) {
    Operand::List own = Inline(ArgumentAt(node, branch), inputs, autocast_);
    if (own.size() != results.size()) node["outputs"].Refuse(Format("but a branch gives {}", own.size()));
    nodes.push_back(
        {.kind = Node::Kind::kCopy, .target = "cond", .operands = std::move(own), .results = results});
    if (branch == 1) nodes.push_back({.kind = Node::Kind::kJump, .target = "cond"});
    nodes[std::exchange(jump, nodes.size() - 1)].next = nodes.size();
  }
}

void GraphReader::ReadNode(const JsonValue& node) {
  constexpr std::string_view kOperators = "torch.ops.";
  std::string target = node["target"].String();
  const bool python = !target.starts_with(kOperators);
  if (!python) target.erase(0, kOperators.size());
  if (target == "higher_order.cond") {
    ReadCond(node);
  } else if (target == "higher_order.wrap_with_set_grad_enabled") {
    ReadWrapper(node, 1, autocast_);
  } else if (target == "higher_order.wrap_with_autocast") {
    const bool enabled = ArgumentAt(node, 2)["as_bool"].Bool();
    const JsonValue type = ArgumentAt(node, 1)["as_scalar_type"];
    ReadWrapper(node, 4,
                !enabled         ? ElementType::kUnknown
                : type.present() ? ReadElementType(type)
                                 : ElementType::kBF16);
  } else {
    CheckOperator(target, python, program_.file->path());
    Node read{.kind = python ? Node::Kind::kPython : Node::Kind::kOperator,
              .target = target,
              .autocast = autocast_};
    for (const JsonValue& input : node["inputs"].Items()) {
      read.names.push_back(input["name"].String());
      read.operands.push_back(ReadOperand(input["arg"]));
    }
    for (const JsonValue& output : node["outputs"].Items()) read.results.push_back(Define(output));
    program_.charge.Grow(1024 + 256 * std::ssize(read.operands));  // With what the interpreter adds.
    program_.nodes.push_back(std::move(read));
  }
}

Operand::List GraphReader::ReadNodes() {
  for (const JsonValue& node : graph_["nodes"].Items()) ReadNode(node);
  Operand::List outputs;
  for (const JsonValue& output : graph_["outputs"].Items()) outputs.push_back(ReadOperand(output));
  return outputs;
}

}  // namespace ballast
