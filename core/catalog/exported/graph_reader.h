#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/catalog/exported/program.h"
#include "core/formats/json_value.h"

namespace ballast {

// Appends the nodes of a graph in model.json, and of its subgraphs, to a program.
class GraphReader {
 public:
  GraphReader(Program& program, JsonValue graph, ElementType autocast = ElementType::kUnknown)
      : program_(program), graph_(std::move(graph)), autocast_(autocast) {}

  // `argument` is one of the graph's inputs, or of a node's outputs.
  void Bind(const JsonValue& argument, const Operand& operand);
  Operand Define(const JsonValue& argument);
  // Once its inputs are bound or defined. Returns its outputs.
  Operand::List ReadNodes();

 private:
  Operand DefineNamed(const std::string& name, bool tensor);
  Operand Named(const JsonValue& name) const;
  Operand ReadOperand(const JsonValue& argument) const;
  Operand ReadItem(std::string_view kind, const JsonValue& content) const;
  Operand::List Inline(const JsonValue& argument, const Operand::List& inputs, ElementType autocast);
  void ReadWrapper(const JsonValue& node, size_t graph_at, ElementType autocast);
  void ReadCond(const JsonValue& node);
  void ReadNode(const JsonValue& node);

  Program& program_;
  const JsonValue graph_;
  const ElementType autocast_;
  std::map<std::string, Operand, std::less<>> scope_;
};

ElementType ReadElementType(const JsonValue& code);
// Also notes the example of a symbol.
SizeExpression ReadSize(const JsonValue& size, Program& program);
// The one member of an object, which says what kind of thing it is.
std::pair<std::string, JsonValue> OnlyMember(const JsonValue& choice);

}  // namespace ballast
