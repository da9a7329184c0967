#include "core/catalog/exported/program_inputs.h"

#include <algorithm>
#include <cstring>

#include "core/base/error.h"
#include "core/catalog/exported/guards.h"

namespace ballast {
namespace {

std::string FormatSizes(const TensorForm& form) {
  return Format("[{}]", Joined(std::vector<std::string_view>(form.sizes.begin(), form.sizes.end())));
}

// Export allows a size to be a whole multiple of one symbol, plus a constant.
void Solve(const SizeExpression& size, int64_t found, SymbolValues& symbols) {
  const std::vector<std::string> names = size.Symbols();
  if (names.size() != 1 || symbols.contains(names[0])) return;
  const int64_t base = size.Evaluate({{names[0], 0}}).value_or(0);
  const int64_t slope = size.Evaluate({{names[0], 1}}).value_or(0) - base;
  if (slope > 0) symbols[names[0]] = (found - base) / slope;
}

// Calls visit(port, input, what, size, found) for each size that the inputs give.
template <typename Visit>
void ForEachSize(const Program& program, std::span<const TensorData> inputs, const Visit& visit) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ProgramPort& port = program.inputs[i];
    if (inputs[i].shape.size() != port.sizes.size()) {
      FailArgument("input {} has shape {}, but must be {}", Quoted(port.form.name),
                   FormatShape(inputs[i].shape), FormatSizes(port.form));
    }
    for (size_t at = 0; at < port.sizes.size(); ++at)
      visit(port, inputs[i], at, port.sizes[at], inputs[i].shape[at]);
    if (!port.number) continue;
    int64_t number = 0;
    std::memcpy(&number, inputs[i].bytes.data(), sizeof(number));
    visit(port, inputs[i], 0, *port.number, std::clamp(number, -kSaturated, kSaturated));
  }
}

}  // namespace

void ArrangeInputs(std::span<const TensorForm> forms, std::vector<TensorData>& inputs) {
  std::vector<size_t> places;
  for (const TensorData& input : inputs) {
    const size_t place = FindForm(forms, input.name, "input");
    if (std::ranges::count(places, place) > 0) FailArgument("input {} is given twice", Quoted(input.name));
    places.push_back(place);
    if (const TensorForm& form = forms[place];
        form.type != ElementType::kUnknown && form.type != input.type) {
      FailArgument("input {} is {}, but must be {}", Quoted(input.name), TraitsOf(input.type).datatype,
                   TraitsOf(form.type).datatype);
    }
    input.Check();
  }
  for (size_t place = 0; place < forms.size(); ++place) {
    if (!forms[place].optional && std::ranges::count(places, place) == 0)
      FailArgument("input {} is missing", Quoted(forms[place].name));
  }
  std::vector<TensorData> arranged(forms.size());
  for (size_t i = 0; i < inputs.size(); ++i) arranged[places[i]] = std::move(inputs[i]);
  inputs = std::move(arranged);
}

SymbolValues BindSymbols(const Program& program, std::span<const TensorData> inputs) {
  SymbolValues symbols;
  ForEachSize(program, inputs,
              [&](const auto& /*port*/, const auto& /*input*/, size_t /*at*/, const SizeExpression& size,
                  int64_t found) { Solve(size, found, symbols); });
  ForEachSize(
      program, inputs,
      [&](const ProgramPort& port, const TensorData& input, size_t at, const SizeExpression& size,
          int64_t found) {
        const bool in_range = std::ranges::all_of(size.Symbols(), [&](const std::string& name) {
          const auto range = program.symbols.find(name);
          return range == program.symbols.end() || !symbols.contains(name) ||
                 (symbols[name] >= range->second.least && symbols[name] <= range->second.most);
        });
        const int64_t expected = size.Evaluate(symbols).value_or(found);
        if (in_range && expected == found) return;
        if (port.number)
          FailArgument("input {} is {}, which the model was not exported for", Quoted(input.name), found);
        FailArgument("input {} has shape {}, but must be {}{}", Quoted(input.name), FormatShape(input.shape),
                     FormatSizes(port.form),
                     in_range && !size.constant()
                         ? Format(", with {} in dimension {} to agree with the other sizes", expected, at)
                         : "");
      });
  for (const std::string& guard : program.guards) {
    if (BreaksGuard(guard, inputs))
      FailArgument("the model was exported for inputs where {}, and these are not", Printable(guard));
  }
  return symbols;
}

SymbolValues ChooseSymbols(const Program& program, std::optional<int64_t> batch,
                           std::optional<int64_t> length) {
  SymbolValues symbols;
  for (const bool first : {true, false}) {
    const std::optional<int64_t> wanted = first ? batch : length;
    for (const ProgramPort& port : program.inputs) {
      for (size_t at = 0; wanted && at < port.sizes.size(); ++at) {
        if (first == (at == 0)) Solve(port.sizes[at], *wanted, symbols);
      }
    }
  }
  for (const auto& [name, range] : program.symbols) symbols.try_emplace(name, range.example);
  BindSymbols(program, InputsFor(program, symbols));
  return symbols;
}

std::vector<TensorData> InputsFor(const Program& program, const SymbolValues& symbols) {
  std::vector<TensorData> inputs;
  for (const ProgramPort& port : program.inputs) {
    TensorData& input = inputs.emplace_back(TensorData{port.form.name, port.form.type});
    for (const SizeExpression& size : port.sizes)
      input.shape.push_back(std::max<int64_t>(size.Evaluate(symbols).value_or(1), 0));
    if (!port.number) continue;
    const int64_t number = port.number->Evaluate(symbols).value_or(1);
    input.bytes.assign(reinterpret_cast<const char*>(&number), sizeof(number));
  }
  return inputs;
}

std::string BatchSymbol(const Program& program) {
  const bool has_first = !program.inputs.empty() && !program.inputs[0].sizes.empty();
  std::string symbol(has_first ? program.inputs[0].sizes[0].symbol() : "");
  const auto mentions = [&](const SizeExpression& size) {
    return std::ranges::count(size.Symbols(), symbol) > 0;
  };
  for (const auto* ports : {&program.inputs, &program.outputs}) {
    for (const ProgramPort& port : *ports) {
      if (program.symbols.contains(symbol) && !port.sizes.empty() && port.sizes[0].symbol() == symbol &&
          std::ranges::count_if(port.sizes, mentions) == 1)
        continue;
      FailArgument(
          "option 'max_batch' needs one dynamic first dimension that every input and output shares, and {} "
          "is {}",
          Quoted(port.form.name), FormatSizes(port.form));
    }
  }
  return symbol;
}

int64_t PortBytes(const Program& program, std::span<const ProgramPort> ports, const SymbolValues& symbols) {
  int64_t bytes = 0;
  for (const ProgramPort& port : ports)
    bytes =
        std::min(bytes + program.values[port.operand.get<Operand::Value>()->id].Bytes(symbols), kSaturated);
  return bytes;
}

}  // namespace ballast
