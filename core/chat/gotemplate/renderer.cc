#include "core/chat/gotemplate/renderer.h"

#include <optional>
#include <ranges>

#include "core/base/units.h"
#include "core/chat/gotemplate/functions.h"
#include "core/chat/gotemplate/printing.h"

namespace ballast::gotemplate {
namespace {

enum class Flow : uint8_t { kNext, kBreak, kContinue };

// It recurses no deeper than the syntax, which the parser bounds.
class Renderer {
 public:
  Renderer(Storage& storage, std::pmr::string& out)
      : storage_(storage), box_(storage.box), out_(out), variables_(&box_) {}

  void RunAll(std::span<const Node> nodes, const Value& data) {
    variables_.push_back({"$", data});
    try {
      Run(nodes, data);
    } catch (const Error& error) {
      Fail(error.code(), "line {}: {}", line_, error.what());
    }
  }

 private:
  struct Variable {
    std::string_view name;
    Value value;
  };

  Flow Run(std::span<const Node> nodes, const Value& dot) {
    for (const Node& node : nodes) {
      line_ = node.line;
      box_.SpendOn(node.text);
      if (const Flow flow = Run(node, dot); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow Run(const Node& node, const Value& dot) {
    using enum Node::Kind;
    if (node.kind == kBreak) return Flow::kBreak;
    if (node.kind == kContinue) return Flow::kContinue;
    if (node.kind == kText) {
      out_ += node.text;
      return Flow::kNext;
    }
    const size_t outer = variables_.size();
    const Value value = Evaluate(node.pipeline, dot);
    for (const std::string_view name : node.variables) {
      if (node.declares) variables_.push_back({name});
      Find(name) = value;
    }
    if (node.kind == kAction) {
      if (node.variables.empty()) PrintResult(value, box_, out_);
      return Flow::kNext;
    }
    Flow flow = Flow::kNext;
    if (node.kind == kRange) {
      if (!Loop(node, value)) flow = Run(node.otherwise, dot);
    } else if (value.truthy()) {
      flow = Run(node.body, node.kind == kWith ? value : dot);
    } else {
      flow = Run(node.otherwise, dot);
    }
    variables_.resize(outer);
    // Go takes a break in a range's else as that range's own.
    return node.kind == kRange && flow == Flow::kBreak ? Flow::kNext : flow;
  }

  // False if there is nothing to visit.
  bool Loop(const Node& node, const Value& over) {
    using enum Value::Kind;
    if (over.kind != kNil && over.kind != kList && over.kind != kMap && over.kind != kInt)
      over.Refuse("something to range over");
    const int64_t count =
        over.kind == kInt ? over.integer : std::ssize(over.items) / (over.kind == kMap ? 2 : 1);
    const size_t outer = variables_.size();
    for (int64_t i = 0; i < count; ++i) {
      box_.Spend(1);
      const Value key = over.kind == kMap ? over.items[2 * i] : Value::Int(i);
      const Value item = over.kind == kInt ? key : over.items[over.kind == kMap ? 2 * i + 1 : i];
      if (node.variables.size() == 2) Find(node.variables[0]) = key;
      if (!node.variables.empty()) Find(node.variables.back()) = item;
      const Flow flow = Run(node.body, item);
      variables_.resize(outer);
      if (flow == Flow::kBreak) break;
    }
    return count > 0;
  }

  Value& Find(std::string_view name) {
    box_.Spend(variables_.size() / 8 * (1 + name.size() / 32));
    for (Variable& variable : variables_ | std::views::reverse) {
      if (variable.name == name) return variable.value;
    }
    FailArgument("the variable {} is not defined", Quoted(name));
  }

  Value Evaluate(const Term& term, const Value& dot) {
    box_.SpendOn(term.text);
    Value value = WithoutFields(term, dot);
    for (const std::string_view field : term.fields) value = value.Member(field, storage_);
    return value;
  }

  Value WithoutFields(const Term& term, const Value& dot) {
    using enum Term::Kind;
    switch (term.kind) {
      case kDot:
        return dot;
      case kVariable:
        return Find(term.text);
      case kFunction:
        return CallWith(term.text, {}, std::nullopt, dot);
      case kString:
        return Value::Text(term.text);
      case kNumber:
        if (term.text.find('.') != std::string::npos) return Value::Float(ParseNumber(term.text).value_or(0));
        return Value::Int(ParseInteger(term.text).value_or(0));
      case kBool:
        return Value::Bool(term.text == "true");
      case kNil:
        return {};
      case kCommand:
      case kPipeline:
        break;
    }
    std::optional<Value> piped;
    for (const Term& command : term.operands) {
      const Term& first = command.operands[0];
      if (first.kind == kFunction && first.fields.empty()) {
        piped = CallWith(first.text, std::span(command.operands).subspan(1), piped, dot);
      } else if (piped || command.operands.size() > 1) {
        FailArgument("it gives arguments to what is not a function");
      } else {
        piped = Evaluate(first, dot);
      }
    }
    return *piped;
  }

  Value CallWith(std::string_view name, std::span<const Term> terms, const std::optional<Value>& piped,
                 const Value& dot) {
    const bool logical = name == "and" || name == "or";
    Values arguments(&box_);
    arguments.reserve(terms.size() + 1);
    for (const Term& term : terms) {
      arguments.push_back(Evaluate(term, dot));
      if (logical && arguments.back().truthy() == (name == "or")) return arguments.back();
    }
    if (piped) arguments.push_back(*piped);
    if (!logical) return Call(name, arguments, storage_);
    if (arguments.empty()) FailArgument("{} has no arguments", name);
    return arguments.back();
  }

  Storage& storage_;
  Sandbox& box_;
  std::pmr::string& out_;
  std::pmr::vector<Variable> variables_;  // The innermost last.
  int32_t line_ = 1;
};

}  // namespace

void Render(std::span<const Node> nodes, const Value& data, Storage& storage, std::pmr::string& out) {
  Renderer(storage, out).RunAll(nodes, data);
}

}  // namespace ballast::gotemplate
