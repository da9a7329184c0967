#include "core/formats/gguf_file.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/formats/gguf_names.h"
#include "core/formats/gguf_types.h"
#include "core/os/file_writers.h"

namespace ballast {
namespace {

constexpr std::string_view kGgufMagic = "GGUF";

// Reads one file's header.
class GgufHeaderReader {
 public:
  GgufHeaderReader(const Path& path, const RangeFetcher& fetch, MemoryManager& memory)
      : file_(std::make_shared<const File>(path)),
        buffer_charge_(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, GgufCursor::kBufferBytes)),
        in_(*file_, 0, fetch),
        metadata_charge_(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0)),
        read_{.checkpoint = {.charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0)}} {}

  const File& file() const { return *file_; }
  GgufFile Read() &&;

 private:
  // These are far above any real file's. They bound the time that a damaged one takes.
  static constexpr int64_t kMostKeys = 1 << 14;
  static constexpr int64_t kMostTensors = 1 << 17;
  static constexpr int64_t kLongestHeader = 256 * kMiB;
  static constexpr int64_t kLongestName = 256;
  static constexpr int64_t kMostDimensions = 8;
  // Bounds on the heap.
  static constexpr int64_t kBytesPerKey = 320;
  static constexpr int64_t kBytesPerItem = 96;
  static constexpr int64_t kBytesPerTensor = sizeof(StoredTensor) + 256;

  template <typename... Args>
  [[noreturn]] void FailDamaged(std::format_string<const Args&...> pattern, const Args&... args) const {
    FailFile("{} is damaged: {}; download or copy it again", file_->path().native(),
             Format(pattern, args...));
  }

  void ReadVersion();
  int64_t ReadCount(int64_t each, int64_t most, std::string_view what);
  std::string ReadName(std::string_view what);
  GgufType ReadType(const std::string& key);
  nlohmann::json ReadScalar(GgufType type);
  nlohmann::json ReadList(const std::string& key);
  void RequireShortHeader() const;
  void ReadTensor();
  void LocateTensors();

  const std::shared_ptr<const File> file_;
  const Reservation buffer_charge_;
  GgufCursor in_;
  Reservation metadata_charge_;
  GgufFile read_;
};

GgufFile GgufHeaderReader::Read() && {
  ReadVersion();
  constexpr int64_t kLeastTensorBytes = 24;
  constexpr int64_t kLeastKeyBytes = 13;
  const int64_t tensors = ReadCount(kLeastTensorBytes, kMostTensors, "the count of tensors");
  const int64_t keys = ReadCount(kLeastKeyBytes, kMostKeys, "the count of keys");
  nlohmann::json metadata = nlohmann::json::object();
  for (int64_t i = 0; i < keys; ++i) {
    const std::string key = ReadName("the length of a key");
    if (metadata.contains(key)) FailDamaged("it has key {} twice", Quoted(key));
    metadata_charge_.Grow(kBytesPerKey + 2 * std::ssize(key));
    const GgufType type = ReadType(key);
    metadata[key] = type == GgufType::kArray ? ReadList(key) : ReadScalar(type);
    RequireShortHeader();
  }
  read_.metadata = JsonValue(std::move(metadata), file_->path(), std::move(metadata_charge_));
  for (int64_t i = 0; i < tensors; ++i) ReadTensor();
  LocateTensors();
  read_.checkpoint.files = {file_};
  return std::move(read_);
}

void GgufHeaderReader::ReadVersion() {
  const std::string& path = file_->path().native();
  const std::string_view magic = in_.Bytes(std::ssize(kGgufMagic));
  if (magic != kGgufMagic) {
    file_->RefuseLfsPointer();
    FailFile("{} is not a GGUF file: it starts with {}, not 'GGUF'", path, Quoted(magic));
  }
  const int64_t version = in_.Integer(GgufType::kUint32);
  if (version == 2 || version == 3) return;
  if (version != 0 && version % (1 << 24) == 0)
    FailFile("{} is big-endian, which is not supported; use the model's little-endian file", path);
  FailFile(
      "{} is of GGUF version {}, which is not supported; supported are 2 and 3, so convert the model again",
      path, version);
}

int64_t GgufHeaderReader::ReadCount(int64_t each, int64_t most, std::string_view what) {
  const int64_t count = in_.Count(each, what);
  if (count > most)
    FailDamaged("{}, at byte {}, is {}, but at most {} is expected", what, in_.offset() - 8, count, most);
  return count;
}

std::string GgufHeaderReader::ReadName(std::string_view what) {
  const int64_t length = ReadCount(1, kLongestName, what);
  if (length == 0) FailDamaged("{}, at byte {}, is 0", what, in_.offset() - 8);
  return std::string(in_.Bytes(length));
}

GgufType GgufHeaderReader::ReadType(const std::string& key) {
  const int64_t type = in_.Integer(GgufType::kUint32);
  if (type > static_cast<int64_t>(GgufType::kF64))
    FailDamaged("key {} has type {}, which GGUF does not have", Quoted(key), type);
  return static_cast<GgufType>(type);
}

nlohmann::json GgufHeaderReader::ReadScalar(GgufType type) {
  if (type == GgufType::kBool) return in_.Integer(type) != 0;
  if (type == GgufType::kF32 || type == GgufType::kF64) {
    const double number = in_.Number(type);
    return std::isfinite(number) ? nlohmann::json(number) : nlohmann::json(Format("{}", number));
  }
  if (type != GgufType::kString) return in_.Integer(type);

  const int64_t length = in_.Count(1, "the length of a string");
  if (length > GgufFile::kLongestText) {
    in_.Skip(length);
    return {{"a string that is too long, with bytes", length}};
  }
  metadata_charge_.Grow(length);
  std::string text;
  text.reserve(length);
  while (std::ssize(text) < length)
    text += in_.Bytes(std::min(length - std::ssize(text), GgufCursor::kBufferBytes));
  return text;
}

nlohmann::json GgufHeaderReader::ReadList(const std::string& key) {
  GgufList list{.file = file_, .type = ReadType(key)};
  if (list.type == GgufType::kArray)
    FailFile("{}: key {} is a list of lists, which is not supported", file_->path().native(), Quoted(key));
  const bool of_strings = list.type == GgufType::kString;
  const int64_t least_bytes = of_strings ? 8 : SizeOf(list.type);
  list.count = ReadCount(least_bytes, kLongestHeader / least_bytes, "the length of list " + Quoted(key));
  list.offset = in_.offset();

  nlohmann::json value = Format("a list of {} items", list.count);
  if (list.count <= GgufFile::kLongestList) {
    metadata_charge_.Grow(list.count * kBytesPerItem);
    value = nlohmann::json::array();
    for (int64_t i = 0; i < list.count; ++i) value.push_back(ReadScalar(list.type));
  } else if (of_strings) {
    for (int64_t i = 0; i < list.count; ++i) {
      in_.Skip(in_.Count(1, "the length of a string"));
      RequireShortHeader();
    }
  } else {
    in_.Skip(list.count * least_bytes);
  }
  list.bytes = in_.offset() - list.offset;
  read_.lists.emplace(key, std::move(list));
  return value;
}

void GgufHeaderReader::RequireShortHeader() const {
  if (in_.offset() > kLongestHeader) FailDamaged("its header goes on past {}", FormatBytes(kLongestHeader));
}

void GgufHeaderReader::ReadTensor() {
  const std::string name = ReadName("the length of a tensor's name");
  const int64_t dimensions = in_.Integer(GgufType::kUint32);
  if (dimensions > kMostDimensions) FailDamaged("tensor {} has {} dimensions", Quoted(name), dimensions);
  read_.checkpoint.charge.Grow(kBytesPerTensor + std::ssize(name));
  StoredTensor tensor{.file = file_, .shape = Shape(dimensions)};
  for (int64_t i = dimensions - 1; i >= 0; --i) tensor.shape[i] = in_.Integer(GgufType::kUint64);
  const int64_t type = in_.Integer(GgufType::kUint32);
  tensor.offset = std::min(in_.Integer(GgufType::kUint64), kSaturated);
  tensor.dtype_name = GgufTensorTypeName(type);
  tensor.encoding = GgufTensorEncoding(type);

  if (const Encoding* encoding = tensor.encoding) {
    tensor.dtype = encoding->plain() == nullptr ? DType::kF16 : *encoding->plain();
    if ((tensor.shape.empty() ? 1 : tensor.shape.back()) % encoding->block_width != 0) {
      FailDamaged("tensor {} has shape {}, whose rows are not whole blocks of {}", Quoted(name),
                  FormatShape(tensor.shape), tensor.dtype_name);
    }
    tensor.bytes = SaturatingMul(ElementCount(tensor.shape) / encoding->block_width, encoding->block_bytes);
  }
  if (!read_.checkpoint.tensors.emplace(name, std::move(tensor)).second)
    FailDamaged("it has tensor {} twice", Quoted(name));
}

// The tensors follow the header and each other with only padding between. A count, a shape or an offset that
// is wrong shows as a break in that.
void GgufHeaderReader::LocateTensors() {
  const JsonValue stated = read_.metadata["general.alignment"];
  const int64_t alignment = stated.IntOr(32, 1, 1 << 30);
  if (!std::has_single_bit(static_cast<uint64_t>(alignment))) stated.Refuse("but a power of two is expected");
  const int64_t data_start = RoundUp(in_.offset(), alignment);

  std::vector<std::pair<const std::string*, StoredTensor*>> in_order;
  in_order.reserve(read_.checkpoint.tensors.size());
  for (auto& [name, tensor] : read_.checkpoint.tensors) in_order.emplace_back(&name, &tensor);
  std::ranges::sort(in_order, {},
                    [](const auto& entry) { return std::pair(entry.second->offset, entry.second->bytes); });

  int64_t next = data_start;
  bool exact = true;  // False after a tensor whose type, and so whose size, is not known.
  std::string_view before;
  for (const auto& [name, tensor] : in_order) {
    tensor->offset += data_start;
    const int64_t end = tensor->offset + tensor->bytes;
    if (tensor->offset < next) FailDamaged("tensor {} overlaps tensor {}", Quoted(*name), Quoted(before));
    if (exact && tensor->offset > next)
      FailDamaged("tensor {} starts at byte {}, but what is before it ends at byte {}", Quoted(*name),
                  tensor->offset, next);
    if (end > file_->size()) {
      FailFile("{} is truncated: it has {} bytes, but tensor {} ends at byte {}; download or copy it again",
               file_->path().native(), file_->size(), Quoted(*name), end);
    }
    next = data_start + RoundUp(end - data_start, alignment);
    exact = tensor->encoding != nullptr;
    before = *name;
  }
  if (exact && file_->size() > next)
    FailDamaged("it has {} bytes, but the tensors that it lists end at byte {}", file_->size(), next);
}

GgufFile ReadGgufShard(const std::vector<Path>& shards, int64_t index, MemoryManager& memory) {
  const Path& path = shards[index];
  if (shards.size() > 1 && !IdentifyFile(path)) {
    FailFile("{} is missing: it is shard {} of the model's {}; download or copy it beside the others",
             path.native(), index + 1, shards.size());
  }
  GgufHeaderReader reader(path, {}, memory);
  RefuseIfBeingWritten(reader.file());
  GgufFile shard = std::move(reader).Read();

  // A file that was merged from shards has a count of 0.
  const int64_t count = std::max<int64_t>(shard.metadata["split.count"].IntOr(1, 0, kSaturated), 1);
  const int64_t number = shard.metadata["split.no"].IntOr(0, 0, kSaturated) + 1;
  if (shards.size() == 1 && count > 1) {
    FailFile(
        "{} is only shard {} of {}; put them all in one folder, with names like NAME-00001-of-{:05}.gguf",
        path.native(), number, count, count);
  }
  if (count != std::ssize(shards) || number != index + 1) {
    FailFile("{} says that it is shard {} of {}, but shard {} of {} is expected; download the model again",
             path.native(), number, count, index + 1, shards.size());
  }
  return shard;
}

}  // namespace

bool HasGgufMagic(const Path& path) {
  try {
    return File(path).Read(0, std::ssize(kGgufMagic)) == kGgufMagic;
  } catch (const Error&) {
    return false;
  }
}

GgufFile GgufFile::Open(const Path& path, MemoryManager& memory) {
  const std::vector<Path> shards = GgufShards(path);
  GgufFile whole = ReadGgufShard(shards, 0, memory);
  Checkpoint& all = whole.checkpoint;
  for (int64_t index = 1; index < std::ssize(shards); ++index) {
    Checkpoint more = ReadGgufShard(shards, index, memory).checkpoint;
    all.charge.Grow(more.charge.bytes());
    all.tensors.merge(more.tensors);
    if (!more.tensors.empty()) {
      FailFile("{}: tensor {} is also in another shard; download the model again", shards[index].native(),
               Quoted(more.tensors.begin()->first));
    }
    all.files.push_back(more.files[0]);
  }
  const JsonValue count = whole.metadata["split.tensors.count"];
  if (shards.size() > 1 && count.IntOr(std::ssize(all.tensors), 0, kSaturated) != std::ssize(all.tensors))
    count.Refuse(Format("but the shards have {} tensors; download the model again", all.tensors.size()));
  return whole;
}

void GgufFile::FetchHeader(const Path& path, const RangeFetcher& fetch, MemoryManager& memory) {
  const GgufFile file = GgufHeaderReader(path, fetch, memory).Read();
  for (const auto& [name, tensor] : file.checkpoint.tensors) {
    if (name.starts_with("rope_") && ElementCount(tensor.shape) <= kLongestList)
      fetch(tensor.offset, tensor.bytes);
  }
}

const GgufList* GgufFile::FindList(std::string_view key) const {
  if (const auto found = lists.find(key); found != lists.end()) return &found->second;
  if (metadata[key].present()) metadata[key].Refuse(JsonValue::Expecting("a list"));
  return nullptr;
}

std::vector<float> GgufFile::ReadFloats(const std::string& tensor) const {
  const auto found = checkpoint.tensors.find(tensor);
  if (found == checkpoint.tensors.end())
    FailFile("{}: tensor {} is missing", path().native(), Quoted(tensor));
  const StoredTensor& stored = found->second;
  const int64_t count = ElementCount(stored.shape);
  if (stored.encoding == nullptr || stored.encoding->plain() == nullptr || count > kLongestList) {
    FailFile("{}: tensor {} is {} of shape {}, but at most {} values of F32, F16 or BF16 are expected",
             stored.file->path().native(), Quoted(tensor), stored.dtype_name, FormatShape(stored.shape),
             kLongestList);
  }
  std::vector<float> values(count);
  ReadWidened(*stored.file, stored.offset, *stored.encoding->plain(), count, values.data());
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    FailFile("{}: tensor {} has a value that is not finite", stored.file->path().native(), Quoted(tensor));
  return values;
}

std::string_view GgufFile::FileTypeName() const {
  return GgufFileTypeName(metadata["general.file_type"].IntOr(-1, 0, kSaturated));
}

}  // namespace ballast
