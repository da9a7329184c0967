#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/base/dtype.h"
#include "core/formats/json_value.h"
#include "core/formats/matrix.h"
#include "core/formats/quantized.h"
#include "core/formats/tensor_data.h"
#include "core/memory/memory_manager.h"
#include "core/os/file.h"

namespace ballast {

// The files that a model.safetensors.index.json names.
std::set<std::string> ShardNames(const JsonValue& index);

// False if the file is missing, is being written, or ends before the last tensor in its header. It reads a
// few hundred bytes, so true is no proof that the file is good.
bool LooksWhole(const Path& path);

struct StoredTensor {
  // Its first dimension is the lines. For a tensor that has an `encoding`.
  Matrix AsMatrix() const { return WithLines(shape[0], ElementCount(std::span(shape).subspan(1))); }
  // For one of three dimensions, as its matrices one after another.
  Matrix AsStack() const { return WithLines(shape[0] * shape[1], shape[2]); }
  Matrix WithLines(int64_t lines, int64_t width) const;

  std::shared_ptr<const File> file;
  int64_t offset = 0;  // From the start of the file, and not aligned.
  int64_t bytes = 0;   // With its planes.
  Shape shape;
  std::string dtype_name;
  // Neither is set for types that cannot be weights here.
  std::optional<DType> dtype;  // Of its values, or of those that it was quantized from.
  const Encoding* encoding = nullptr;
  // Where it lies if it has planes, or was gathered from several tensors. `file` and `offset` are the
  // first's.
  std::vector<Matrix::Range> pieces;
  // Of its first dimension, and of the rest.
  Reordering line_order;
  Reordering column_order;
  // A converter has already done to its values what its WeightUse calls for: 1 + x, or -exp(x).
  bool prepared = false;
};

// Reads `count` elements as f32.
void ReadWidened(const File& file, int64_t offset, DType dtype, int64_t count, float* out);

// What a file starts with whose f32 tensors follow in this order.
std::string SafetensorsHeader(const std::vector<std::pair<std::string, Shape>>& tensors,
                              const std::map<std::string, std::string>& metadata);

// The tensors of a model folder: model.safetensors, or the shards that its index names. Only headers are
// read. Each tensor lies inside its file and has the size that its shape says.
struct Checkpoint {
  // Throws kFailedPrecondition, naming the file and the cause.
  static Checkpoint Open(const Path& folder, MemoryManager& memory);
  static Checkpoint OpenFile(const Path& file, MemoryManager& memory);

  Reservation charge;
  int64_t parsing_bytes = 0;  // What the largest of its JSON texts took beside that.
  std::map<std::string, StoredTensor, std::less<>> tensors;
  std::vector<std::shared_ptr<const File>> files;
  std::map<std::string, std::string> metadata;  // Its strings.
};

}  // namespace ballast
