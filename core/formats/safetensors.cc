#include "core/formats/safetensors.h"

#include <nlohmann/json.hpp>

#include <bit>
#include <set>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/json_value.h"
#include "core/formats/model_files.h"
#include "core/os/file_writers.h"

namespace ballast {
namespace {

static_assert(std::endian::native == std::endian::little, "weights are read in place");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.

StoredTensor ReadEntry(const std::string& name, const JsonValue& entry,
                       const std::shared_ptr<const File>& file, int64_t data_start) {
  StoredTensor tensor{.file = file, .dtype_name = entry["dtype"].String()};
  tensor.dtype = ParseDType(tensor.dtype_name);
  if (tensor.dtype) tensor.encoding = &Encoding::Of(*tensor.dtype);
  for (const JsonValue& size : entry["shape"].Items()) tensor.shape.push_back(size.Int(0, kSaturated));
  const std::vector<JsonValue> offsets = entry["data_offsets"].Items();
  if (offsets.size() != 2) entry["data_offsets"].Refuse("but a start and an end are expected");
  const int64_t begin = offsets[0].Int(0, kSaturated);
  const int64_t end = offsets[1].Int(begin, kSaturated);
  if (data_start + end > file->size()) {
    FailFile("{} is truncated: it has {} bytes, but tensor {} ends at byte {}; download or copy it again",
             file->path().native(), file->size(), Quoted(name), data_start + end);
  }
  tensor.offset = data_start + begin;
  tensor.bytes = end - begin;
  if (tensor.dtype && SaturatingMul(ElementCount(tensor.shape), SizeOf(*tensor.dtype)) != tensor.bytes) {
    FailFile("{} is damaged: tensor {} has {} bytes, which does not match {} of shape {}",
             file->path().native(), Quoted(name), tensor.bytes, tensor.dtype_name, FormatShape(tensor.shape));
  }
  return tensor;
}

void AddFile(const Path& path, MemoryManager& memory, Checkpoint& checkpoint) {
  const auto file = std::make_shared<const File>(path);
  file->RefuseLfsPointer();
  RefuseIfBeingWritten(*file);
  uint64_t length = 0;
  if (file->size() >= kLengthBytes) file->Read(0, kLengthBytes, &length);
  if (length > kLongestHeader) {
    FailFile("{} is not a safetensors file: its first bytes give a header of {} bytes", path.native(),
             length);
  }
  const int64_t data_start = kLengthBytes + static_cast<int64_t>(length);
  if (data_start > file->size()) {
    FailFile("{} is truncated: it has {} bytes, which ends inside its header; download or copy it again",
             path.native(), file->size());
  }
  const JsonValue header = JsonValue::Read(*file, kLengthBytes, data_start - kLengthBytes, memory);
  checkpoint.charge.Grow(8 * data_start);
  checkpoint.parsing_bytes = std::max(checkpoint.parsing_bytes, header.charged_bytes());
  for (const auto& [name, entry] : header.Members()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : entry.is_object() ? entry.Members() : decltype(entry.Members())()) {
        if (value.is_string()) checkpoint.metadata[key] = value.String();
      }
      continue;
    }
    if (!checkpoint.tensors.emplace(name, ReadEntry(name, entry, file, data_start)).second) {
      FailFile("{}: tensor {} is also in another shard", path.native(), Quoted(name));
    }
  }
  checkpoint.files.push_back(file);
}

}  // namespace

Matrix StoredTensor::WithLines(int64_t lines, int64_t width) const {
  Matrix matrix = Matrix::At(file, offset, *encoding, lines, width);
  if (!pieces.empty()) matrix.ranges = pieces;
  matrix.line_order = line_order;
  matrix.column_order = column_order;
  return matrix;
}

std::set<std::string> ShardNames(const JsonValue& index) {
  std::set<std::string> names;
  for (const auto& [tensor, shard] : index["weight_map"].Members()) {
    const std::string name = shard.String();
    if (name.find('/') != std::string::npos) shard.Refuse("but a file in the model's own folder is expected");
    names.insert(name);
  }
  return names;
}

bool LooksWhole(const Path& path) {
  constexpr int64_t kTailBytes = 512;
  constexpr std::string_view kOffsets = R"("data_offsets":[)";
  try {
    const File file(path);
    RefuseIfBeingWritten(file);
    uint64_t length = 0;
    file.Read(0, kLengthBytes, &length);
    if (length == 0 || length > kLongestHeader) return false;
    const int64_t data_start = kLengthBytes + static_cast<int64_t>(length);
    const int64_t tail_start = std::max(kLengthBytes, data_start - kTailBytes);
    const std::string tail = file.Read(tail_start, data_start - tail_start);
    const size_t comma = tail.find(',', tail.rfind(kOffsets));
    if (comma == std::string::npos) return true;
    const std::string end = tail.substr(comma + 1, tail.find(']', comma) - comma - 1);
    return ParseInteger(Trimmed(end)).value_or(0) <= file.size() - data_start;
  } catch (const Error&) {
    return false;
  }
}

// It reads into the end of `out` and widens forward, which never overtakes what is still to be read.
void ReadWidened(const File& file, int64_t offset, DType dtype, int64_t count, float* out) {
  std::byte* raw = reinterpret_cast<std::byte*>(out + count) - count * SizeOf(dtype);
  file.Read(offset, count * SizeOf(dtype), raw);
  if (dtype != DType::kF32) Widen(raw, dtype, count, out);
}

std::string SafetensorsHeader(const std::vector<std::pair<std::string, Shape>>& tensors,
                              const std::map<std::string, std::string>& metadata) {
  nlohmann::json header = {{"__metadata__", metadata}};
  int64_t end = 0;
  for (const auto& [name, shape] : tensors) {
    const int64_t begin = std::exchange(end, end + 4 * ElementCount(shape));
    header[name] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  text.resize(RoundUp(std::ssize(text), kLengthBytes), ' ');
  const uint64_t length = text.size();
  return text.insert(0, reinterpret_cast<const char*>(&length), kLengthBytes);
}

Checkpoint Checkpoint::OpenFile(const Path& file, MemoryManager& memory) {
  Checkpoint checkpoint{.charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0)};
  AddFile(file, memory, checkpoint);
  return checkpoint;
}

Checkpoint Checkpoint::Open(const Path& folder, MemoryManager& memory) {
  Checkpoint checkpoint{.charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0)};
  const Path single = folder / kWeightsFile;
  const Path index = folder / kWeightIndexFile;
  if (IdentifyFile(single)) {
    AddFile(single, memory, checkpoint);
  } else if (const std::optional<FileIdentity> identity = IdentifyFile(index)) {
    checkpoint.parsing_bytes = SaturatingMul(identity->size, JsonValue::kExpansion);
    for (const std::string& shard : ShardNames(JsonValue::Read(index, memory))) {
      if (!IdentifyFile(folder / shard)) {
        FailFile("{} is missing, though {} names it", (folder / shard).native(), index.filename().native());
      }
      AddFile(folder / shard, memory, checkpoint);
    }
  } else {
    FailFile("{} is missing, and so is {}{}", single.native(), index.filename().native(),
             IdentifyFile(folder / kPickledWeightsFile)
                 ? "; pytorch_model.bin is a pickle, which is not read: save the model as safetensors"
                 : "");
  }
  return checkpoint;
}

}  // namespace ballast
