#include "core/chat/jinja/renderer.h"

#include <algorithm>

#include "core/base/units.h"
#include "core/chat/jinja/builtins.h"
#include "core/chat/jinja/operators.h"
#include "core/chat/jinja/printing.h"

namespace ballast::jinja {
namespace {

constexpr int kDeepestEvaluation = 1000;

struct Scope {
  const Scope* outer;
  Value::Items variables;
};

enum class Flow : uint8_t { kNext, kBreak, kContinue };

class Renderer {
 public:
  Renderer(const Value::Items& variables, Sandbox& box) : box_(box), top_{nullptr, {variables, &box}} {}

  void RunAll(std::span<const Statement> body, std::pmr::string& out) {
    try {
      Run(body, top_, out);
    } catch (const Error& error) {
      Fail(error.code(), "line {}: {}", line_, error.what());
    }
  }

 private:
  // Counts a step and a level of recursion. An error ends the rendering, so it need not be undone then.
  template <typename Work>
  auto Descend(const Work& work) {
    box_.Spend(1);
    if (++depth_ > kDeepestEvaluation) Fail(ErrorCode::kResourceExhausted, "it recurses too deeply");
    auto result = work();
    --depth_;
    return result;
  }

  Scope Inside(const Scope& outer) { return {&outer, Value::Items(&box_)}; }

  Flow Run(std::span<const Statement> body, Scope& scope, std::pmr::string& out) {
    for (const Statement& statement : body) {
      line_ = statement.line;
      if (const Flow flow = Descend([&] { return Run(statement, scope, out); }); flow != Flow::kNext)
        return flow;
    }
    return Flow::kNext;
  }

  Flow Run(const Statement& statement, Scope& scope, std::pmr::string& out) {
    using enum Statement::Kind;
    const std::vector<Expression>& parts = statement.expressions;
    switch (statement.kind) {
      case kText:
        Print(Value::Literal(statement.text), box_, out);
        break;
      case kOutput:
        Print(Evaluate(parts[0], scope), box_, out);
        break;
      case kIf:
        return Run(Evaluate(parts[0], scope).truthy() ? statement.body : statement.otherwise, scope, out);
      case kFor:
        return Loop(statement, scope, out);
      case kSet:
        Assign(parts[0], EvaluateWithBody(statement, scope), scope);
        break;
      case kFilter:
        Print(EvaluateWithBody(statement, scope), box_, out);
        break;
      case kScope:
        Print(Capture(statement.body, Inside(scope)), box_, out);
        break;
      case kMacro:
        macros_.push_back(&statement);
        box_.Set(scope.variables, Value::Literal(statement.text),
                 {.kind = Value::Kind::kFunction, .integer = std::ssize(macros_), .text = statement.text});
        break;
      case kBreak:
        return Flow::kBreak;
      case kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  Value Capture(std::span<const Statement> body, Scope scope) {
    std::pmr::string text(&box_);
    Run(body, scope, text);
    return box_.Text(std::move(text));
  }

  Value EvaluateWithBody(const Statement& statement, const Scope& scope) {
    Scope inner = Inside(scope);
    inner.variables = {Value::Literal(""),
                       statement.body.empty() ? Value::Literal("") : Capture(statement.body, Inside(scope))};
    return Evaluate(statement.expressions.back(), inner);
  }

  void Assign(const Expression& target, const Value& value, Scope& scope) {
    if (target.kind == Expression::Kind::kName) {
      box_.Set(scope.variables, Value::Literal(target.text), value);
    } else if (target.kind == Expression::Kind::kAttribute) {
      box_.SetAttribute(Evaluate(target.operands[0], scope), target.text, value);
    } else {
      const Value parts = box_.Iterate(value);
      if (parts.items().size() != target.operands.size())
        FailArgument("{} values are unpacked into {}", parts.items().size(), target.operands.size());
      for (size_t i = 0; i < target.operands.size(); ++i) Assign(target.operands[i], parts.items()[i], scope);
    }
  }

  Value LoopState(std::span<const Value> items, int64_t at) {
    const int64_t count = std::ssize(items);
    const auto key = Value::Literal;
    return box_.Container(
        Value::Kind::kDict,
        {{key("index0"), Value::Int(at), key("first"), Value::Bool(at == 0), key("last"),
          Value::Bool(at + 1 == count), key("index"), Value::Int(at + 1), key("length"), Value::Int(count),
          key("revindex"), Value::Int(count - at), key("revindex0"), Value::Int(count - at - 1),
          key("previtem"), at > 0 ? items[at - 1] : Value::Undefined("previtem"), key("nextitem"),
          at + 1 < count ? items[at + 1] : Value::Undefined("nextitem")},
         &box_});
  }

  Flow Loop(const Statement& loop, const Scope& scope, std::pmr::string& out) {
    const Expression& target = loop.expressions[0];
    Value items = box_.Iterate(Evaluate(loop.expressions[1], scope));
    if (const Expression& condition = loop.expressions[2]; condition.kind != Expression::Kind::kNothing) {
      Value::Items kept(&box_);
      for (const Value& item : items.items()) {
        Scope inner = Inside(scope);
        Assign(target, item, inner);
        if (Evaluate(condition, inner).truthy()) kept.push_back(item);
      }
      items = box_.List(std::move(kept));
    }
    for (int64_t at = 0; at < std::ssize(items.items()); ++at) {
      Scope inner = Inside(scope);
      inner.variables = {Value::Literal("loop"), LoopState(items.items(), at)};
      Assign(target, items.items()[at], inner);
      if (Run(loop.body, inner, out) == Flow::kBreak) break;
    }
    Scope inner = Inside(scope);
    return items.items().empty() ? Run(loop.otherwise, inner, out) : Flow::kNext;
  }

  Value LookUp(std::string_view name, const Scope& scope) {
    if (name == "true" || name == "True" || name == "false" || name == "False")
      return Value::Bool(name.size() == 4);
    if (name == "none" || name == "None") return Value::None();
    for (const Scope* at = &scope; at != nullptr; at = at->outer) {
      box_.Spend(at->variables.size() / 16);
      for (size_t i = 0; i < at->variables.size(); i += 2) {
        if (at->variables[i].text == name) return at->variables[i + 1];
      }
    }
    return {.kind = IsFunction(name) ? Value::Kind::kFunction : Value::Kind::kUndefined, .text = name};
  }

  Value CallMacro(const Statement& macro, const Arguments& arguments) {
    const auto known = [&](const auto& pair) {
      return std::ranges::count(macro.expressions, pair.first, &Expression::text) > 0;
    };
    if (arguments.positional.size() > macro.expressions.size() ||
        !std::ranges::all_of(arguments.named, known))
      FailArgument("macro {} is given an argument that it does not have", Quoted(macro.text));
    Scope scope = Inside(top_);
    for (size_t i = 0; const Expression& parameter : macro.expressions) {
      const Value& given = arguments.Get(i++, parameter.text);
      box_.Set(
          scope.variables, Value::Literal(parameter.text),
          given.defined() || parameter.operands.empty() ? given : Evaluate(parameter.operands[0], scope));
    }
    return Capture(macro.body, std::move(scope));
  }

  Value Call(const Expression& call, const Scope& scope) {
    const Value subject = Evaluate(call.operands[0], scope);
    Arguments arguments;
    for (const Expression& argument : std::span(call.operands).subspan(1)) {
      if (argument.kind == Expression::Kind::kKeyword) {
        arguments.named.emplace_back(argument.text, Evaluate(argument.operands[0], scope));
      } else {
        arguments.positional.push_back(Evaluate(argument, scope));
      }
    }
    if (call.kind == Expression::Kind::kMethod) return CallMethod(call.text, subject, arguments, box_);
    if (call.kind == Expression::Kind::kFilter) return CallFilter(call.text, subject, arguments, box_);
    if (call.kind == Expression::Kind::kTest)
      return Value::Bool(CallTest(call.text, subject, arguments, box_));
    if (!subject.defined()) FailUnsupported("function", subject.text);
    if (subject.kind != Value::Kind::kFunction) subject.Refuse("a function");
    return subject.integer > 0 ? CallMacro(*macros_[subject.integer - 1], arguments)
                               : CallFunction(subject.text, arguments, box_);
  }

  Value AttributeOf(const Value& value, std::string_view name) {
    const Value method = MethodOf(value, name);
    return method.defined() ? method : Index(value, Value::Literal(name), box_);
  }

  Value Collect(const Expression& expression, const Scope& scope) {
    const bool dict = expression.kind == Expression::Kind::kDict;
    Value::Items items(&box_);
    for (size_t i = 0; i < expression.operands.size(); ++i) {
      const Value item = Evaluate(expression.operands[i], scope);
      dict ? box_.Set(items, item, Evaluate(expression.operands[++i], scope)) : items.push_back(item);
    }
    return box_.Container(dict                                         ? Value::Kind::kDict
                          : expression.kind == Expression::Kind::kList ? Value::Kind::kList
                                                                       : Value::Kind::kTuple,
                          std::move(items));
  }

  Value Compare(const Expression& chain, const Scope& scope) {
    Value left = Evaluate(chain.operands[0], scope);
    for (const Expression& link : std::span(chain.operands).subspan(1)) {
      Value right = Evaluate(link.operands[0], scope);
      if (!ApplyBinary(link.text, left, right, box_).truthy()) return Value::Bool(false);
      left = std::move(right);
    }
    return Value::Bool(true);
  }

  static Value Number(const std::string& text) {
    if (const std::optional<int64_t> whole = ParseInteger(text)) return Value::Int(*whole);
    const std::optional<double> real = ParseNumber(text);
    if (!real) FailUnsupported("number", text);
    return Value::Float(*real);
  }

  Value Evaluate(const Expression& expression, const Scope& scope) {
    return Descend([&] { return Compute(expression, scope); });
  }

  Value Compute(const Expression& expression, const Scope& scope) {
    using enum Expression::Kind;
    const std::string& text = expression.text;
    const auto operand = [&](size_t index) { return Evaluate(expression.operands[index], scope); };
    switch (expression.kind) {
      case kNothing:
      case kKeyword:
        return {};
      case kString:
        return Value::Literal(text);
      case kNumber:
        return Number(text);
      case kName:
        return LookUp(text, scope);
      case kList:
      case kTuple:
      case kDict:
        return Collect(expression, scope);
      case kAttribute:
        return AttributeOf(operand(0), text);
      case kIndex:
        return Index(operand(0), operand(1), box_);
      case kSlice:
        return Slice(operand(0), operand(1), operand(2), operand(3), box_);
      case kCall:
      case kMethod:
      case kFilter:
      case kTest:
        return Call(expression, scope);
      case kUnary:
        return text == "not" ? Value::Bool(!operand(0).truthy())
                             : ApplyBinary(text, Value::Int(0), operand(0), box_);
      case kChain:
        return Compare(expression, scope);
      case kChoice:
        return operand(operand(0).truthy() ? 1 : 2);
      case kBinary:
        break;
    }
    Value left = operand(0);
    if (text == "and" || text == "or") return left.truthy() == (text == "or") ? left : operand(1);
    return ApplyBinary(text, left, operand(1), box_);
  }

  Sandbox& box_;
  Scope top_;
  std::vector<const Statement*> macros_;
  int32_t line_ = 1;
  int depth_ = 0;
};

}  // namespace

void Render(std::span<const Statement> body, const Value::Items& variables, Sandbox& box,
            std::pmr::string& out) {
  Renderer(variables, box).RunAll(body, out);
}

}  // namespace ballast::jinja
