#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/os/file.h"

// What the names of GGUF files say. Nothing here reads a file, so it serves for a repository's listing too.
namespace ballast {

bool IsGgufName(const Path& file);

// Its name without the extension and the number of a shard: "a-Q8_0" for a-Q8_0-00001-of-00002.gguf.
std::string GgufStem(const Path& file);

// Every shard of the model that `file` is one of, in order; `file` alone if it is not named as a shard.
std::vector<Path> GgufShards(const Path& file);
Path FirstGgufShard(const Path& file);

// As in "Q4_K_M" or "UD-Q4_K_XL", in capitals. Empty if the name of this file or folder has none.
std::string QuantizationIn(std::string_view name);

// One of the models among a folder's files.
struct GgufModel {
  std::string tag;  // What follows the colon: its quantization, or its stem if that does not tell it apart.
  std::string quantization;
  Path file;  // Its first shard, which need not be among the files.
};

// The models among `files`, by their tags. Projectors, drafts and importance matrices are passed over.
std::vector<GgufModel> GgufModelsAmong(std::vector<Path> files);

// The model that `tag` means, in any case of letters. With no tag, those that may stand for the whole folder,
// the best first.
std::vector<GgufModel> MatchGgufs(std::span<const GgufModel> models, std::string_view tag);

// For a message.
std::string TagsOf(std::span<const GgufModel> models);

// REPOSITORY[:TAG]. Ollama's users also write the hub's host before it, and `latest` for no tag.
struct TaggedName {
  static TaggedName Parse(std::string_view name);

  std::string Text() const { return tag.empty() ? repository : repository + ":" + tag; }

  std::string repository;
  std::string tag;
};

}  // namespace ballast
