#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/gguf_cursor.h"
#include "core/formats/json_value.h"
#include "core/formats/safetensors.h"

namespace ballast {

// Whether `path` is a regular file that starts with GGUF's magic, whatever it is called.
bool HasGgufMagic(const Path& path);

// A list in the metadata, as it lies in the file. Its extent has been checked.
struct GgufList {
  // At its first item. Read each with String(), Integer(type) or Number(type).
  GgufCursor Items() const { return {*file, offset}; }
  // What its strings take together, without their lengths.
  int64_t text_bytes() const { return bytes - 8 * count; }

  std::shared_ptr<const File> file;
  GgufType type = GgufType::kUint8;  // Of its items.
  int64_t count = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// The header of a GGUF file, of version 2 or 3, with the tensors of all its shards.
struct GgufFile {
  // A list or a string that is longer than this is left out of `metadata`.
  static constexpr int64_t kLongestList = 1024;
  static constexpr int64_t kLongestText = 256 * kKiB;

  // `path` is the only file, or a shard, whose name leads to the others: so do not resolve its links.
  // Throws kFailedPrecondition, naming the file and the cause.
  static GgufFile Open(const Path& path, MemoryManager& memory);

  // For one sparse file that has its final size. Has `fetch` fill in all that describing its model reads: the
  // header, in ascending ranges of up to 64 KiB that may overlap or leave gaps, and RoPE's small tensors.
  static void FetchHeader(const Path& path, const RangeFetcher& fetch, MemoryManager& memory);

  const Path& path() const { return checkpoint.files[0]->path(); }
  // Null if there is none. Throws if that key has something else.
  const GgufList* FindList(std::string_view key) const;
  // The values of a small tensor, such as RoPE's factors.
  std::vector<float> ReadFloats(const std::string& tensor) const;
  // What its maker calls its mixture of types, such as Q4_K_M. Empty if it does not say.
  std::string_view FileTypeName() const;

  // One object with every key, as in metadata["llama.block_count"]. What is too long to be held, and a number
  // that is not finite, is described by a value of another type, which its reader refuses. Strings are as the
  // file has them, so perhaps not UTF-8.
  JsonValue metadata;
  // Every list, however short.
  std::map<std::string, GgufList, std::less<>> lists;
  // Under GGUF's names. Shapes are in PyTorch's order, the reverse of the file's. Each tensor lies inside its
  // file, apart from the others. One of a type that is not supported has only its `dtype_name`, no
  // `encoding`. The `dtype` of a quantized one is f16.
  Checkpoint checkpoint;
};

}  // namespace ballast
