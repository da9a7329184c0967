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
    {ClassKind::kMpnet,
     "MPNetTokenizer",
     "WordPiece",
     false,
     {"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"}},
    {ClassKind::kRoberta, "RobertaTokenizer", "BPE", true, kRobertaTokens},
    {ClassKind::kXlmRoberta, "XLMRobertaTokenizer", "Unigram", false, kRobertaTokens},
    {ClassKind::kGpt2, "GPT2Tokenizer", "BPE", true, {kEndOfText, kEndOfText, kEndOfText}},
    {ClassKind::kGptNeoX,
     "GPTNeoXTokenizer",
     "BPE",
     true,
     {kEndOfText, kEndOfText, kEndOfText, "", "<|padding|>"}},
    {ClassKind::kQwen2, "Qwen2Tokenizer", "BPE", true, {"", kEndOfText, kEndOfText, "", kEndOfText}},
    {ClassKind::kQwen35, "Qwen3_5Tokenizer", "BPE", true, {"", kEndOfText, kEndOfText, "", kEndOfText}},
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

std::string ClassNameOf(const TokenizerSource& source, const JsonValue& config) {
  if (!config.present()) return std::string(kGenericClass);
  const JsonValue code = config["auto_map"];
  const bool names_code = code.is_array() || code["AutoTokenizer"].present();
  std::string name = config["tokenizer_class"].StringOr(source.config_class);
  const TokenizerConvention& convention = source.convention;
  if (name.empty() || (!names_code && convention.overrides_files))
    return std::string(convention.usual_class.empty() ? kGenericClass : convention.usual_class);
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  const auto* alias = std::ranges::find(kClassAliases, name, &Renaming::first);
  return alias == kClassAliases.end() ? name : std::string(alias->second);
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
