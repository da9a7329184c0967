#pragma once

#include <nlohmann/json.hpp>

#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "tests/support/fixtures.h"

namespace ballast {

// Writes models of one layer with random weights. Their tokenizer knows the words w1 to w31, by those
// numbers.
class TinyModel {
 public:
  static constexpr int64_t kVocabulary = 32;
  static constexpr int64_t kHidden = 16;
  static constexpr int64_t kContext = 1024;

  static void WriteGenerator(const Scratch& root, const Path& name) {
    TinyModel model;
    model.shapes_ = {{"wte.weight", {kVocabulary, kHidden}}, {"wpe.weight", {kContext, kHidden}}};
    for (const char* norm : {"h.0.ln_1", "h.0.ln_2", "ln_f"}) model.Add(norm, {kHidden}, kHidden);
    for (const char* square : {"h.0.attn.c_proj", "h.0.mlp.c_fc", "h.0.mlp.c_proj"})
      model.Add(square, {kHidden, kHidden}, kHidden);
    model.Add("h.0.attn.c_attn", {kHidden, 3 * kHidden}, 3 * kHidden);
    model.Write(root, name,
                {{"model_type", "gpt2"},
                 {"vocab_size", kVocabulary},
                 {"n_embd", kHidden},
                 {"n_inner", kHidden},
                 {"n_head", 1},
                 {"n_layer", 1},
                 {"n_positions", kContext},
                 {"bos_token_id", 0},
                 {"eos_token_id", 0}});
  }

  // It has four heads, which share one of keys and values.
  static void WriteLlama(const Scratch& root, const Path& name, int64_t hidden, int64_t inner) {
    TinyModel model;
    const std::string layer = "model.layers.0.";
    model.shapes_ = {{"model.embed_tokens.weight", {kVocabulary, hidden}},
                     {layer + "input_layernorm.weight", {hidden}},
                     {layer + "self_attn.q_proj.weight", {hidden, hidden}},
                     {layer + "self_attn.k_proj.weight", {hidden / 4, hidden}},
                     {layer + "self_attn.v_proj.weight", {hidden / 4, hidden}},
                     {layer + "self_attn.o_proj.weight", {hidden, hidden}},
                     {layer + "post_attention_layernorm.weight", {hidden}},
                     {layer + "mlp.gate_proj.weight", {inner, hidden}},
                     {layer + "mlp.up_proj.weight", {inner, hidden}},
                     {layer + "mlp.down_proj.weight", {hidden, inner}},
                     {"model.norm.weight", {hidden}}};
    model.Write(root, name,
                {{"model_type", "llama"},
                 {"vocab_size", kVocabulary},
                 {"hidden_size", hidden},
                 {"intermediate_size", inner},
                 {"num_attention_heads", 4},
                 {"num_key_value_heads", 1},
                 {"num_hidden_layers", 1},
                 {"max_position_embeddings", kContext},
                 {"tie_word_embeddings", true}});
  }

  static void WriteEncoder(const Scratch& root, const Path& name) {
    TinyModel model;
    model.shapes_ = {{"embeddings.word_embeddings.weight", {kVocabulary, kHidden}},
                     {"embeddings.position_embeddings.weight", {kContext, kHidden}},
                     {"embeddings.token_type_embeddings.weight", {2, kHidden}}};
    const std::string layer = "encoder.layer.0.";
    model.Add("embeddings.LayerNorm", {kHidden}, kHidden);
    for (const char* norm : {"attention.output.LayerNorm", "output.LayerNorm"})
      model.Add(layer + norm, {kHidden}, kHidden);
    for (const char* square : {"attention.self.query", "attention.self.key", "attention.self.value",
                               "attention.output.dense", "intermediate.dense", "output.dense"})
      model.Add(layer + square, {kHidden, kHidden}, kHidden);
    model.Write(root, name,
                {{"model_type", "bert"},
                 {"vocab_size", kVocabulary},
                 {"hidden_size", kHidden},
                 {"intermediate_size", kHidden},
                 {"num_attention_heads", 1},
                 {"num_hidden_layers", 1},
                 {"max_position_embeddings", kContext}});
  }

  // With `reversed`, the word w1 is token 31, w2 is 30, and so on.
  static void WriteTokenizer(const Scratch& root, const Path& name, bool reversed = false) {
    nlohmann::json vocabulary = {{"[UNK]", 0}};
    for (int64_t word = 1; word < kVocabulary; ++word)
      vocabulary["w" + std::to_string(word)] = reversed ? kVocabulary - word : word;
    const nlohmann::json tokenizer = {
        {"pre_tokenizer", {{"type", "Whitespace"}}},
        {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", false}}},
        {"model",
         {{"type", "WordPiece"},
          {"unk_token", "[UNK]"},
          {"continuing_subword_prefix", "##"},
          {"max_input_chars_per_word", 100},
          {"vocab", vocabulary}}}};
    // A new file, so that it is another even within one tick of the file system's clock.
    std::filesystem::rename(root.Write(name / "draft", tokenizer.dump()),
                            root.path() / name / "tokenizer.json");
  }

 private:
  void Add(const std::string& module, std::vector<int64_t> weight, int64_t bias) {
    shapes_[module + ".weight"] = std::move(weight);
    shapes_[module + ".bias"] = {bias};
  }

  void Write(const Scratch& root, const Path& name, const nlohmann::json& config) const {
    Dice dice(1);
    nlohmann::json header;
    std::vector<float> values;
    for (const auto& [weight, shape] : shapes_) {
      const size_t begin = values.size();
      for (int64_t left = shape[0] * (shape.size() == 2 ? shape[1] : 1); left > 0; --left)
        values.push_back(dice.Real());
      header[weight] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {4 * begin, 4 * values.size()}}};
    }
    const std::string text = header.dump();
    const uint64_t length = text.size();
    root.Write(name / "model.safetensors",
               std::string(reinterpret_cast<const char*>(&length), 8) + text +
                   std::string(reinterpret_cast<const char*>(values.data()), 4 * values.size()));
    root.Write(name / "config.json", config.dump());
    root.Write(name / "tokenizer_config.json", R"({"tokenizer_class": "PreTrainedTokenizerFast"})");
    WriteTokenizer(root, name);
  }

  std::map<std::string, std::vector<int64_t>> shapes_;
};

}  // namespace ballast
