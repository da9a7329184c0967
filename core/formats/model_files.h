#pragma once

#include <array>
#include <string_view>

namespace ballast {

// The files of a model's folder, as transformers, sentence-transformers and PEFT name them.

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kWeightIndexFile = "model.safetensors.index.json";
inline constexpr std::string_view kGenerationFile = "generation_config.json";

inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";

// Pickles are never read. They are looked for only to say so.
inline constexpr std::string_view kPickledWeightsFile = "pytorch_model.bin";
inline constexpr std::string_view kPickledAdapterFile = "adapter_model.bin";

inline constexpr std::string_view kTokenizerFile = "tokenizer.json";
inline constexpr std::string_view kWordListFile = "vocab.txt";
inline constexpr std::string_view kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr std::string_view kSpecialTokensFile = "special_tokens_map.json";
inline constexpr std::string_view kAddedTokensFile = "added_tokens.json";
inline constexpr std::array kTokenizerSettingsFiles = {kTokenizerConfigFile, kSpecialTokensFile,
                                                       kAddedTokensFile};

inline constexpr std::string_view kTemplateFile = "chat_template.jinja";
inline constexpr std::string_view kProcessorTemplateFile = "chat_template.json";
inline constexpr std::string_view kDefaultTemplateFile = "additional_chat_templates/default.jinja";
inline constexpr std::string_view kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

inline constexpr std::string_view kModulesFile = "modules.json";
inline constexpr std::string_view kUsualPoolingFile = "1_Pooling/config.json";
inline constexpr std::string_view kSentenceModelFile = "config_sentence_transformers.json";
// sentence-transformers reads the first of these that there is.
inline constexpr auto kSentenceTransformerFiles = std::to_array<std::string_view>(
    {"sentence_bert_config.json", "sentence_roberta_config.json", "sentence_distilbert_config.json",
     "sentence_camembert_config.json", "sentence_albert_config.json", "sentence_xlm-roberta_config.json",
     "sentence_xlnet_config.json"});

// Ballast's own.
inline constexpr std::string_view kOptionsFile = "ballast.yaml";
inline constexpr std::string_view kExportedFile = "model.pt2";
inline constexpr std::string_view kScriptFile = "model.pt";

}  // namespace ballast
