#pragma once

#include <complex>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/base/arithmetic.h"
#include "core/catalog/exported/size_expression.h"
#include "core/formats/tensor_data.h"
#include "core/memory/memory_manager.h"
#include "core/os/file.h"

namespace ballast {

// Indexes Program::values.
using ValueId = int32_t;

// What a node is given.
struct Operand {
  struct Value {
    ValueId id;
  };
  struct Weight {
    int32_t index;     // In Program::weights.
    int32_t use = -1;  // In Program::uses, unless it is small.
  };
  struct MemoryFormat {
    int64_t code;
  };
  struct Strided {};
  struct Device {};  // Whichever the model runs on.
  using List = std::vector<Operand>;

  template <typename T>
  const T* get() const {
    return std::get_if<T>(&content);
  }
  // Calls visit(T&) for itself, or for each item of a list, that is a T.
  template <typename T, typename Self, typename Visit>
  static void ForEach(Self& operand, const Visit& visit) {
    if (auto* own = std::get_if<T>(&operand.content)) visit(*own);
    if (auto* list = std::get_if<List>(&operand.content)) {
      for (auto& item : *list) ForEach<T>(item, visit);
    }
  }

  std::variant<std::monostate, bool, int64_t, double, std::complex<double>, std::string, ElementType,
               MemoryFormat, Strided, Device, Value, Weight, List>
      content;
};

struct Node {
  enum class Kind : uint8_t {
    kOperator,  // ATen's.
    kPython,    // Arithmetic on sizes.
    kCopy,      // Each result is the operand in its place.
    kJump,      // Goes on at `next`, unless it has an operand that is true.
    // These read a large weight in parts. The operands are the input, the weight, and for a product perhaps a
    // bias.
    kProduct,            // The weight is [outputs, inputs].
    kInputMajorProduct,  // The weight is [inputs, outputs].
    kLookup,
  };

  // Null if it was left to its default.
  const Operand* Find(std::string_view name) const;

  Kind kind = Kind::kOperator;
  std::string target;              // aten.add.Tensor, or floordiv.
  std::vector<std::string> names;  // Of the operands.
  std::vector<Operand> operands;
  Operand::List results;  // Values, lists of them, or nothing for those that are not kept.
  size_t next = 0;
  ElementType autocast = ElementType::kUnknown;
};

struct ProgramValue {
  // With 1 for a size that only running the program can tell.
  int64_t Bytes(const SymbolValues& symbols) const;

  ElementType type = ElementType::kUnknown;  // For a tensor.
  std::vector<SizeExpression> sizes;
  bool contiguous = true;
  size_t last_use = 0;  // The node after which it is freed.
};

// One entry of the archive. Tied weights share it.
struct ProgramStorage {
  // A smaller one is copied, since it would otherwise hold a page.
  static constexpr int64_t kLeastPaged = 64 << 10;

  bool small() const { return bytes < kLeastPaged; }

  int64_t offset = 0;
  int64_t bytes = 0;
};

struct ProgramWeight {
  int64_t bytes() const { return ElementCount(sizes) * SizeOf(type); }

  std::string name;
  int32_t storage = 0;
  ElementType type = ElementType::kF32;
  Shape sizes;
  Shape strides;
  int64_t storage_offset = 0;  // In elements.
  bool parameter = false;
  bool trainable = false;
};

// One reading of a large weight: rows of the file. A whole storage is read as rows of a byte.
struct WeightReading {
  int64_t bytes() const { return rows * row_bytes; }

  int32_t weight = 0;
  size_t node = 0;
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t row_bytes = 1;
  bool by_rows = false;
};

struct ProgramPort {
  TensorForm form;
  Operand operand;
  std::vector<SizeExpression> sizes;
  std::optional<SizeExpression> number;  // For an input that is a Python integer.
};

struct SymbolRange {
  int64_t least = 0;
  int64_t most = kSaturated;
  int64_t example = 1;  // What it was exported with.
};

// What torch.export.save wrote, without LibTorch, as one list of nodes: subgraphs are inlined, and a cond is
// a pair of forward jumps. The estimator sums it, requests are sized by it, and the interpreter runs it.
struct Program {
  // Throws kFailedPrecondition, naming the entry or the operator, for what is damaged or is not to be run.
  static Program Read(const Path& path, MemoryManager& memory);

  Reservation charge;
  int64_t reading_bytes = 0;  // What its parsed text took beside that.
  std::shared_ptr<const File> file;
  std::vector<ProgramStorage> storages;
  std::vector<ProgramWeight> weights;
  std::vector<WeightReading> uses;  // In the order of the nodes.
  std::vector<ProgramValue> values;
  std::vector<Node> nodes;
  std::vector<ProgramPort> inputs;
  std::vector<ProgramPort> outputs;
  std::vector<std::string> guards;
  std::map<std::string, SymbolRange, std::less<>> symbols;  // Those of the inputs.
};

bool IsRowMajor(std::span<const int64_t> sizes, std::span<const int64_t> strides);

}  // namespace ballast
