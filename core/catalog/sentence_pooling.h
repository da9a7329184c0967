#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "core/catalog/dense_module.h"
#include "core/formats/json_value.h"
#include "core/memory/memory_manager.h"
#include "core/nn/network.h"
#include "core/os/file.h"

namespace ballast {

// How a sentence-transformers folder turns text into tokens, and token states into one embedding.
struct SentencePooling {
  enum class Mode : uint8_t { kFirst, kMax, kMean, kMeanSqrtLength, kWeightedMean, kLast };

  // A module that follows the pooling.
  struct Normalize {};
  using Module = std::variant<DenseModule, Normalize>;

  // One sequence's last hidden states, and where its embedding goes.
  struct Sequence {
    Rows states;
    std::span<const uint8_t> attended;  // For each token.
    int64_t unpooled = 0;               // Tokens at its start that are left out. Some other is attended to.
    float* embedding = nullptr;         // With room for Width() values.
  };

  // A folder's JSON files. Those that it lacks are empty values.
  struct Files {
    JsonValue modules;
    JsonValue pooling;      // The config.json of the Pooling module.
    JsonValue model;        // config_sentence_transformers.json.
    JsonValue transformer;  // The first of kSentenceTransformerFiles.
    JsonValue tokenizer;    // tokenizer_config.json.
  };

  // Whether modules.json has a Pooling module.
  static bool IsPooled(const JsonValue& modules);
  // Where its configuration is, within the model's folder.
  static std::optional<Path> PoolingFile(const JsonValue& modules);
  // With no modules.json it is the plain mean, or a causal model's last token, as in sentence-transformers.
  // The modules' own folders are in `source`.
  static SentencePooling Read(const Files& files, ModelSource& source, const Network& network,
                              int64_t context, MemoryManager& memory);

  // Throws kFailedPrecondition if there is a `problem`.
  void RequireKnown() const;
  // The width of what the last module gives.
  int64_t Width(int64_t hidden) const;
  // The width of an embedding, unless the request asks for another.
  int64_t DefaultWidth(int64_t hidden) const;

  // The text to put before each input. "query" and "document" are always known, as in sentence-transformers'
  // encode_query and encode_document. Throws kInvalidArgument.
  std::string_view Prompt(const std::optional<std::string>& name) const;

  // Whether embeddings have unit length.
  bool normalizes() const { return !modules.empty() && std::holds_alternative<Normalize>(modules.back()); }

  // Makes each sequence's embedding. It allocates WorkingBytes(), which the caller has charged.
  void Apply(std::span<const Sequence> sequences) const;
  int64_t WorkingBytes(int64_t hidden) const;

  std::vector<Mode> modes = {Mode::kMean};  // Their results are joined.
  std::vector<Module> modules;
  bool lowercase = false;
  std::map<std::string, std::string, std::less<>> prompts;
  std::optional<std::string> default_prompt;  // Its name.
  bool pools_prompt = true;
  std::optional<int64_t> kept_width;  // truncate_dim. What is kept is not normalized again.
  std::string problem;                // Why a classifier gives nothing but its labels' scores.
  int64_t longest_text = 0;           // In tokens.
};

void ScaleToUnitLength(std::span<float> embedding);

}  // namespace ballast
