#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/catalog/exported/program.h"

namespace ballast {

// Puts a request's inputs in the order of `forms`, with one of no type in the place of an optional one that
// is left out. Throws kInvalidArgument for a wrong name, type or number of bytes.
void ArrangeInputs(std::span<const TensorForm> forms, std::vector<TensorData>& inputs);

// The sizes that arranged inputs give the symbols. Throws kInvalidArgument for a shape that the program was
// not exported for, since nothing in it would notice.
SymbolValues BindSymbols(const Program& program, std::span<const TensorData> inputs);

// The symbols of a made-up request: `batch` for the first dimensions that vary and `length` for the others,
// or else the sizes that it was exported with. Throws kInvalidArgument.
SymbolValues ChooseSymbols(const Program& program, std::optional<int64_t> batch,
                           std::optional<int64_t> length);

// With no bytes yet, unless it is a number.
std::vector<TensorData> InputsFor(const Program& program, const SymbolValues& symbols);

// The symbol that is the first dimension of every input and output, and no other. Throws kInvalidArgument.
std::string BatchSymbol(const Program& program);

// What the inputs or the outputs take.
int64_t PortBytes(const Program& program, std::span<const ProgramPort> ports, const SymbolValues& symbols);

}  // namespace ballast
