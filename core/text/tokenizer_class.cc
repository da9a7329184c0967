#include "core/text/tokenizer_class.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/base/error.h"
#include "core/base/utf8.h"

namespace ballast {
namespace {

using ClassKind = TokenizerClass::Kind;
using Renaming = std::pair<std::string_view, std::string_view>;

constexpr std::string_view kGenericClass = "TokenizersBackend";
constexpr std::string_view kEndOfText = "<|endoftext|>";
constexpr std::array<std::string_view, 7> kRobertaTokens = {"<s>",   "</s>", "<unk>", "</s>",
                                                            "<pad>", "<s>",  "<mask>"};

constexpr auto kClasses = std::to_array<TokenizerClass>({
    {ClassKind::kGeneric, kGenericClass, "", false, {}},
    {ClassKind::kBert,
     "BertTokenizer",
     "WordPiece",
     false,
     {"", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"}},
    {ClassKind::kBert,
     "DistilBertTokenizer",
     "WordPiece",
     false,
     {"", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"}},
    {ClassKind::kRoberta, "RobertaTokenizer", "BPE", true, kRobertaTokens},
    {ClassKind::kXlmRoberta, "XLMRobertaTokenizer", "Unigram", false, kRobertaTokens},
    {ClassKind::kGpt2, "GPT2Tokenizer", "BPE", true, {kEndOfText, kEndOfText, kEndOfText}},
    {ClassKind::kGptNeoX,
     "GPTNeoXTokenizer",
     "BPE",
     true,
     {kEndOfText, kEndOfText, kEndOfText, "", "<|padding|>"}},
    {ClassKind::kQwen2, "Qwen2Tokenizer", "BPE", true, {"", kEndOfText, kEndOfText, "", kEndOfText}},
    {ClassKind::kLlama, "LlamaTokenizer", "BPE", false, {"<s>", "</s>", "<unk>"}},
    {ClassKind::kGemma,
     "GemmaTokenizer",
     "BPE",
     false,
     {"<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"}},
});

constexpr auto kClassAliases = std::to_array<Renaming>({{"PreTrainedTokenizer", kGenericClass},
                                                        {"PythonBackend", kGenericClass},
                                                        {"BloomTokenizer", kGenericClass},
                                                        {"ElectraTokenizer", "BertTokenizer"},
                                                        {"MobileBertTokenizer", "BertTokenizer"},
                                                        {"SqueezeBertTokenizer", "BertTokenizer"},
                                                        {"BartTokenizer", "RobertaTokenizer"},
                                                        {"LongformerTokenizer", "RobertaTokenizer"}});

constexpr auto kClassOfModelType = std::to_array<Renaming>({{"bert", "BertTokenizer"},
                                                            {"distilbert", "BertTokenizer"},
                                                            {"roberta", "RobertaTokenizer"},
                                                            {"xlm-roberta", "XLMRobertaTokenizer"},
                                                            {"gpt2", "GPT2Tokenizer"},
                                                            {"qwen2", "Qwen2Tokenizer"},
                                                            {"qwen3", "Qwen2Tokenizer"},
                                                            {"gemma3_text", "GemmaTokenizer"},
                                                            {"mamba", "GPTNeoXTokenizer"},
                                                            {"mamba2", "GPTNeoXTokenizer"}});

// For these, transformers distrusts the class that the files name.
constexpr std::array<std::string_view, 3> kTypesThatDecide = {"mistral", "modernbert", "qwen2"};

std::string_view Renamed(std::span<const Renaming> table, std::string_view name, std::string_view fallback) {
  const auto found = std::ranges::find(table, name, &Renaming::first);
  return found == table.end() ? fallback : found->second;
}

std::string ClassNameOf(const TokenizerSource& source, const JsonValue& config) {
  if (!config.present()) return std::string(kGenericClass);
  const JsonValue code = config["auto_map"];
  const bool names_code = code.is_array() || code["AutoTokenizer"].present();
  std::string name = config["tokenizer_class"].StringOr(source.config_class);
  if (name.empty() || (!names_code && std::ranges::count(kTypesThatDecide, source.model_type) > 0))
    return std::string(Renamed(kClassOfModelType, source.model_type, kGenericClass));
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  return std::string(Renamed(kClassAliases, name, name));
}

}  // namespace

const TokenizerClass& TokenizerClass::Choose(const TokenizerSource& source, const JsonValue& config) {
  std::string name = ClassNameOf(source, config);
  if (name == kGenericClass && source.is_word_list()) name = "BertTokenizer";
  const auto* found = std::ranges::find(kClasses, name, &TokenizerClass::name);
  if (found != kClasses.end()) return *found;
  std::vector<std::string_view> names;
  names.reserve(kClasses.size());
  for (const TokenizerClass& known : kClasses) names.push_back(known.name);
  FailFile(
      "{}: tokenizer_class {} is not supported; supported are: {}. If tokenizer.json describes the whole "
      "tokenizer, set tokenizer_class to \"{}\"",
      source.SettingsFile(kTokenizerConfigFile).native(), Quoted(name), Joined(names), kGenericClass);
}

}  // namespace ballast
