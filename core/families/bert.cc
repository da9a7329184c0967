#include "core/families/builder.h"
#include "core/families/encoder_heads.h"

namespace ballast {
namespace {

constexpr LinearForm kWithBias{.bias = true};

// BERT's relatives differ in little but these.
struct BertForm {
  struct Names {
    std::string_view layer, query, key, value, attention_output, attention_norm, up, down, mlp_norm;
  };

  int64_t positions = 0;
  int64_t inner = 0;
  ActivationFunction activation = ActivationFunction::kGelu;
  AttentionSpec heads;
  double epsilon = 1e-12;
  int64_t layers = 0;
  Names names;
};

// BERT normalizes after each addition, not before each branch.
void AddBertLayer(Network& network, const BertForm& form) {
  const BertForm::Names& names = form.names;
  const int64_t hidden = network.hidden;
  const auto at = [&](std::string_view name) {
    return Format("{}{}.{}.{}", network.optional_prefix, names.layer, network.layers.size(), name);
  };
  const auto attention = NextAttention(network, form.heads);
  for (const std::string_view name : {names.query, names.key, names.value})
    attention->projections.push_back(AddLinear(network, at(name), hidden, hidden, kWithBias));
  attention->output_projection = AddLinear(network, at(names.attention_output), hidden, hidden, kWithBias);
  const NormSpec attention_norm = AddLayerNorm(network, at(names.attention_norm), form.epsilon);

  const auto mlp = std::make_shared<Mlp>();
  mlp->activation = form.activation;
  mlp->up = AddLinear(network, at(names.up), hidden, form.inner, kWithBias);
  mlp->down = AddLinear(network, at(names.down), form.inner, hidden, kWithBias);
  const NormSpec mlp_norm = AddLayerNorm(network, at(names.mlp_norm), form.epsilon);
  network.layers.push_back(
      {{{.branch = attention, .sum_norm = attention_norm}, {.branch = mlp, .sum_norm = mlp_norm}}});
}

void AddBertBody(Network& network, const BertForm& form) {
  const std::string at = network.optional_prefix + "embeddings.";
  network.causal = false;
  network.token_table = AddTable(network, at + "word_embeddings", network.vocabulary);
  if (network.token_types > 0)
    network.type_table = AddTable(network, at + "token_type_embeddings", network.token_types);
  network.position_table = AddTable(network, at + "position_embeddings", form.positions);
  network.embedding_norm = AddLayerNorm(network, at + "LayerNorm", form.epsilon);
  for (int64_t layer = 0; layer < form.layers; ++layer) AddBertLayer(network, form);
}

// What BERT, RoBERTa and MPNet read alike.
BertForm ReadBertForm(const JsonValue& config, Network& network, int64_t vocabulary,
                      int64_t least_positions) {
  config["position_embedding_type"].RefuseUnless(R"("absolute")");
  config["is_decoder"].RefuseUnless("false");
  network.vocabulary = config["vocab_size"].IntOr(vocabulary, 1, kLargestTable);
  network.token_types = config["type_vocab_size"].IntOr(2, 1, kLargestTable);
  network.hidden = config["hidden_size"].IntOr(768, 1, kWidestLayer);
  network.context = config["max_position_embeddings"].IntOr(512, least_positions, kLargestTable);
  network.ignored = {"cls.*", "lm_head.*", "*pooler.dense.*", "*embeddings.position_ids",
                     "*embeddings.token_type_ids"};
  return {.positions = network.context,
          .inner = config["intermediate_size"].IntOr(3072, 1, kWidestLayer),
          .activation = ReadActivation(config["hidden_act"], ActivationFunction::kGelu),
          .heads = ReadEvenHeads(config["num_attention_heads"], network.hidden),
          .epsilon = config["layer_norm_eps"].PositiveOr(1e-12),
          .layers = config["num_hidden_layers"].IntOr(12, 1, kMostLayers),
          .names = {"encoder.layer", "attention.self.query", "attention.self.key", "attention.self.value",
                    "attention.output.dense", "attention.output.LayerNorm", "intermediate.dense",
                    "output.dense", "output.LayerNorm"}};
}

void DescribeRobertaOf(const JsonValue& config, Network& network, int64_t vocabulary) {
  const BertForm form = ReadBertForm(config, network, vocabulary, 3);
  network.padding_id = config["pad_token_id"].IntOr(1, 0, form.positions - 2);
  network.context -= *network.padding_id + 1;
  network.optional_prefix = "roberta.";
  AddBertBody(network, form);
  AddEncoderHead(config, network, {.dense = "classifier.dense", .scores = "classifier.out_proj"});
}

}  // namespace

void DescribeBert(const JsonValue& config, Network& network) {
  network.tokenizer = {.usual_class = "BertTokenizer"};
  network.optional_prefix = "bert.";
  AddBertBody(network, ReadBertForm(config, network, 30522, 1));
  AddEncoderHead(config, network, {.dense = "bert.pooler.dense", .scores = "classifier"});
}

void DescribeRoberta(const JsonValue& config, Network& network) {
  network.tokenizer = {.usual_class = "RobertaTokenizer"};
  DescribeRobertaOf(config, network, 50265);
}

void DescribeXlmRoberta(const JsonValue& config, Network& network) {
  network.tokenizer = {.usual_class = "XLMRobertaTokenizer"};
  DescribeRobertaOf(config, network, 30522);
}

// RoBERTa's positions, no token types, and a bias of attention's scores that all layers share.
void DescribeMpnet(const JsonValue& config, Network& network) {
  constexpr int64_t kPaddingId = 1;  // transformers has this one, whatever pad_token_id says.
  BertForm form = ReadBertForm(config, network, 30527, kPaddingId + 2);
  network.token_types = 0;
  network.padding_id = kPaddingId;
  network.context -= kPaddingId + 1;
  network.tokenizer = {.usual_class = "MPNetTokenizer"};
  network.optional_prefix = "mpnet.";
  form.names.query = "attention.attn.q";
  form.names.key = "attention.attn.k";
  form.names.value = "attention.attn.v";
  form.names.attention_output = "attention.attn.o";
  form.names.attention_norm = "attention.LayerNorm";
  const int64_t buckets =
      config["relative_attention_num_buckets"].IntOr(kBiasBuckets, kBiasBuckets, kLargestTable);
  form.heads.bias =
      AddRelativeBias(network, "mpnet.encoder.relative_attention_bias", buckets, form.heads.heads);
  AddBertBody(network, form);
  AddEncoderHead(config, network, {.dense = "classifier.dense", .scores = "classifier.out_proj"});
}

void DescribeDistilBert(const JsonValue& config, Network& network) {
  network.vocabulary = config["vocab_size"].IntOr(30522, 1, kLargestTable);
  network.hidden = AliasedField(config, "dim", "hidden_size").IntOr(768, 1, kWidestLayer);
  network.context = config["max_position_embeddings"].IntOr(512, 1, kLargestTable);
  network.tokenizer = {.usual_class = "BertTokenizer"};
  network.optional_prefix = "distilbert.";
  network.ignored = {"vocab_*", "*embeddings.position_ids"};
  AddBertBody(network,
              {.positions = network.context,
               .inner = config["hidden_dim"].IntOr(3072, 1, kWidestLayer),
               .activation = ReadActivation(config["activation"], ActivationFunction::kGelu),
               .heads = ReadEvenHeads(AliasedField(config, "n_heads", "num_attention_heads"), network.hidden),
               .layers = AliasedField(config, "n_layers", "num_hidden_layers").IntOr(6, 1, kMostLayers),
               .names = {"transformer.layer", "attention.q_lin", "attention.k_lin", "attention.v_lin",
                         "attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"}});
  AddEncoderHead(config, network, {"pre_classifier", ActivationFunction::kRelu, "classifier"});
}

}  // namespace ballast
