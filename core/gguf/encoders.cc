#include <array>
#include <string>
#include <utility>

#include "core/base/error.h"
#include "core/base/utf8.h"
#include "core/families/builder.h"
#include "core/formats/model_files.h"
#include "core/gguf/decoder_translation.h"

namespace ballast {
namespace {

// The sizes that every encoder has, under BERT's names.
DecoderSizes TranslateEncoder(Translation& gguf, std::string_view model_type) {
  DecoderSizes sizes = TranslateTrunk(gguf, model_type);
  sizes.heads = sizes.kv_heads = gguf.Size("attention.head_count");
  sizes.head_size = gguf.Key("attention.key_length").IntOr(sizes.hidden / sizes.heads, 1, kLargestHead);
  gguf.Key("attention.head_count_kv").RefuseUnless(std::to_string(sizes.heads));
  gguf.Key("attention.value_length").RefuseUnless(std::to_string(sizes.head_size));
  gguf.Key("attention.causal").RefuseUnless("false");

  nlohmann::json& config = gguf.config;
  config["num_attention_heads"] = sizes.heads;
  config["intermediate_size"] = gguf.Uniform("feed_forward_length", 0);
  config["layer_norm_eps"] = gguf.Key("attention.layer_norm_epsilon").PositiveOr(1e-12);
  if (gguf.HasTensor("token_types.weight")) {
    const Shape& types = gguf.file().checkpoint.tensors.at("token_types.weight").shape;
    config["type_vocab_size"] = types.size() > 1 ? types[0] : 1;  // llama-quantize drops a dimension of 1.
  }
  gguf.Name("word_embeddings", "token_embd");
  gguf.Name("token_type_embeddings", "token_types");
  gguf.Name("embeddings.LayerNorm", "token_embd_norm");
  return sizes;
}

// Where the file does not say how it pools, that is by the mean, as for a folder.
void TranslateEmbedder(Translation& gguf) {
  // The converter copies the labels of a config.json that has no head to go with them.
  gguf.IgnoreKeys({"classifier.output_labels", "classifier.pooling_type", "classifier.activation"});
  TranslatePooling(gguf, "mean");
}

// `stem` is that of the family's classes in transformers.
void TranslateClassifier(Translation& gguf, std::string_view stem) {
  gguf.config["architectures"] = nlohmann::json::array({Format("{}ForSequenceClassification", stem)});
  gguf.IgnoreKeys({"pooling_type", "normalize_embeddings"});  // The head has a pooling of its own.
  const JsonValue labels = gguf.Key("classifier.output_labels");
  gguf.config["num_labels"] = gguf.SizeOfTensor("cls.output.bias", 0);
  int64_t index = 0;
  for (const JsonValue& label : labels.AsList())
    gguf.config["id2label"][std::to_string(index++)] = RepairUtf8(label.String());
  gguf.Name("classifier", "cls.output");
}

// What a family of BERT's form calls the modules of a layer.
struct BertLayerNames {
  std::array<const char*, 3> projections;
  const char* attention_output;
  const char* attention_norm;
  const char* up;
  const char* down;
  const char* mlp_norm;
};

void NameBertLayer(Translation& gguf, int64_t lines, const BertLayerNames& names) {
  NameProjection(gguf, names.projections[0], "blk.#.attn_q", 0, 3 * lines);
  NameProjection(gguf, names.projections[1], "blk.#.attn_k", lines, 3 * lines);
  NameProjection(gguf, names.projections[2], "blk.#.attn_v", 2 * lines, 3 * lines);
  gguf.Name(names.attention_output, "blk.#.attn_output");
  gguf.Name(names.attention_norm, "blk.#.attn_output_norm");
  gguf.Name(names.up, "blk.#.ffn_up");
  gguf.Name(names.down, "blk.#.ffn_down");
  gguf.Name(names.mlp_norm, "blk.#.layer_output_norm");
}

// A module that follows the pooling. DenseModule finds its tensor by the module's path.
void AddDenseModule(Translation& gguf, const std::string& name) {
  const std::string tensor = name + ".weight";
  if (!gguf.HasTensor(tensor)) return;
  gguf.IgnoreTensors(tensor);
  gguf.parts[Path(name) / kConfigFile] = {{"in_features", gguf.SizeOfTensor(tensor, 1)},
                                          {"out_features", gguf.SizeOfTensor(tensor, 0)},
                                          {"bias", false},
                                          {"activation_function", "torch.nn.Identity"}};
  nlohmann::json& modules = gguf.parts[std::string(kModulesFile)];
  const bool normalizes = modules.back()["type"].get<std::string>().ends_with(".Normalize");
  const nlohmann::json module = {{"type", "sentence_transformers.models.Dense"}, {"path", name}};
  modules.insert(modules.end() - (normalizes ? 1 : 0), module);
}

}  // namespace

// BERT, DistilBERT, RoBERTa and XLM-R. The last two are BERT once the converter has cut off the rows of their
// position table that come before the first token's.
void TranslateBert(Translation& gguf) {
  const bool distilled = !gguf.HasTensor("token_types.weight");
  const DecoderSizes sizes = TranslateEncoder(gguf, distilled ? "distilbert" : "bert");
  gguf.Name("position_embeddings", "position_embd");
  if (distilled) {
    gguf.config["hidden_dim"] = gguf.Uniform("feed_forward_length", 0);
    // The family has only the one epsilon.
    if (const JsonValue epsilon = gguf.Key("attention.layer_norm_epsilon"); epsilon.PositiveOr(0) > 2e-12)
      epsilon.Refuse("but a model without token types is taken for DistilBERT, which has 1e-12");
    NameBertLayer(
        gguf, sizes.hidden,
        {{"q_lin", "k_lin", "v_lin"}, "out_lin", "sa_layer_norm", "lin1", "lin2", "output_layer_norm"});
  } else {
    NameBertLayer(gguf, sizes.hidden,
                  {{"query", "key", "value"},
                   "attention.output.dense",
                   "attention.output.LayerNorm",
                   "intermediate.dense",
                   "output.dense",
                   "output.LayerNorm"});
  }

  if (gguf.HasTensor("cls.weight") != gguf.HasTensor("cls.output.weight")) {
    FailFile(
        "{} has only one of a classifier's two products, since llama.cpp's converter leaves out BERT's "
        "pooler. "
        "Its scores would not be the model's: serve the model's safetensors",
        gguf.file().path().native());
  }
  if (!gguf.HasTensor("cls.weight")) {
    TranslateEmbedder(gguf);
    return;
  }
  TranslateClassifier(gguf, distilled ? "DistilBert" : "Bert");
  gguf.Name(distilled ? "pre_classifier" : "pooler.dense", "cls");
}

void TranslateNomicBert(Translation& gguf) {
  const DecoderSizes sizes = TranslateEncoder(gguf, "nomic_bert");
  gguf.config["head_dim"] = sizes.head_size;
  gguf.config["rope_parameters"] = TranslateRope(gguf, sizes.head_size, 1000);
  NameBertLayer(gguf, sizes.heads * sizes.head_size,
                {{"q_proj", "k_proj", "v_proj"},
                 "o_proj",
                 "post_attention_layernorm",
                 "up_proj",
                 "down_proj",
                 "post_mlp_layernorm"});
  gguf.Name("gate_proj", "blk.#.ffn_gate");
  TranslateEmbedder(gguf);
}

void TranslateModernBert(Translation& gguf) {
  const DecoderSizes sizes = TranslateEncoder(gguf, "modernbert");
  nlohmann::json& config = gguf.config;
  // The converter takes norm_eps, which is the field that counts, for an RMS norm's.
  config["norm_eps"] =
      config.value("rms_norm_eps", gguf.Key("attention.layer_norm_epsilon").PositiveOr(1e-5));
  config["hidden_activation"] = gguf.Key("hidden_activation").StringOr("gelu");
  config["norm_bias"] = gguf.HasTensor("output_norm.bias");
  config["attention_bias"] = gguf.HasTensor("blk.0.attn_qkv.bias");
  config["mlp_bias"] = gguf.HasTensor("blk.0.ffn_up.bias");
  config["rope_parameters"] = {
      {"full_attention", TranslateRope(gguf, sizes.head_size, 160'000)},
      {"sliding_attention", {{"rope_theta", gguf.Key("rope.freq_base_swa").PositiveOr(1e4)}}}};

  // Here it is the first layer of each period that sees everything.
  const JsonValue pattern = gguf.Key("attention.sliding_window_pattern");
  const int64_t span = gguf.Key("attention.sliding_window").IntOr(0, 0, kLargestTable);
  config["local_attention"] = span;
  if (pattern.is_array() || span == 0) {
    TranslateSlidingLayers(gguf, sizes.layers, 1);
    config.erase("sliding_window");  // The family's is half of the span.
  } else {
    config["global_attn_every_n_layers"] = pattern.IntOr(3, 1, kLargestTable);
  }

  gguf.Name("tok_embeddings", "token_embd");
  gguf.Name("embeddings.norm", "token_embd_norm");
  gguf.Name("attn_norm", "blk.#.attn_norm");
  gguf.Name("attn.Wqkv", "blk.#.attn_qkv");
  gguf.Name("attn.Wo", "blk.#.attn_output");
  gguf.Name("mlp_norm", "blk.#.ffn_norm");
  gguf.Name("mlp.Wi", "blk.#.ffn_up");
  gguf.Name("mlp.Wo", "blk.#.ffn_down");
  gguf.Name("final_norm", "output_norm");
  if (!gguf.HasTensor("cls.output.weight")) {
    gguf.IgnoreTensors("cls.*");  // What is left of a head for masked tokens.
    TranslateEmbedder(gguf);
    return;
  }

  TranslateClassifier(gguf, "ModernBert");
  // As llama.cpp does, older files are taken to have the mean.
  config["classifier_pooling"] = gguf.Key("classifier.pooling_type").IntOr(1, 1, 2) == 1 ? "mean" : "cls";
  config["classifier_activation"] = gguf.Key("classifier.activation").StringOr("gelu");
  config["classifier_bias"] = gguf.HasTensor("cls.bias");
  gguf.Name("head.dense", "cls");
  gguf.Name("head.norm", "cls.norm");
}

void TranslateGemmaEmbedding(Translation& gguf) {
  const DecoderSizes sizes = TranslateDecoder(gguf, "gemma3_text");
  nlohmann::json& config = gguf.config;
  config["architectures"] = nlohmann::json::array({"Gemma3TextModel"});
  config["use_bidirectional_attention"] = true;
  gguf.Key("attention.causal").RefuseUnless("false");
  config["query_pre_attn_scalar"] = sizes.head_size;
  TranslateSlidingLayers(gguf, sizes.layers, 6);
  config["rope_parameters"] = {
      {"full_attention", TranslateRope(gguf, sizes.head_size, 1e6)},
      {"sliding_attention", {{"rope_theta", gguf.Key("rope.freq_base_swa").PositiveOr(1e4)}}}};
  NameGemmaNorms(gguf);
  if (gguf.HasTensor("norm.weight")) gguf.Name("model.norm", "norm");  // Ollama's name.
  for (TensorRule& rule : gguf.rules) rule.prepared = rule.ours.ends_with("norm");

  TranslateEmbedder(gguf);
  gguf.IgnoreKeys({"dense_2_feat_in", "dense_2_feat_out", "dense_3_feat_in", "dense_3_feat_out"});
  // The last two are Ollama's names.
  for (const char* name : {"dense_2", "dense_3", "dense.0", "dense.1"}) AddDenseModule(gguf, name);
}

}  // namespace ballast
