#include "core/text/pipeline.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/utf8.h"
#include "core/text/added_token_list.h"
#include "core/text/pipeline_steps.h"
#include "core/text/standard_steps.h"

namespace ballast {
namespace {

using Json = nlohmann::json;
using ClassKind = TokenizerClass::Kind;

bool IsOfType(const JsonValue& step, std::string_view type) { return step["type"].StringOr("") == type; }

bool HasStep(const std::vector<JsonValue>& steps, std::string_view type) {
  return std::ranges::any_of(steps, [&](const JsonValue& step) { return IsOfType(step, type); });
}

// Writes the stages of a class over those of the file.
class StageWriter {
 public:
  StageWriter(const TokenizerSource& source, const TokenizerSettings& settings, Pipeline& pipeline)
      : source_(source), settings_(settings), config_(settings.config), pipeline_(pipeline) {}

  void WriteClass() {
    const ClassKind kind = settings_.tokenizer_class.kind;
    if (kind == ClassKind::kBert) {
      WriteWordPiece();
      WriteFrame("BertProcessing", "cls_token", "sep_token");
    } else if (kind == ClassKind::kMpnet) {
      WriteWordPiece();
      WriteFrame("RobertaProcessing", "cls_token", "sep_token", {{"add_prefix_space", false}});
    } else if (kind == ClassKind::kXlmRoberta) {
      WriteXlmRoberta();
    } else if (kind == ClassKind::kLlama || kind == ClassKind::kGemma) {
      WriteByteFallback(kind);
    } else {
      WriteByteLevel(kind);
    }
  }

  // `alone` if the file's pre-tokenizer is one step, not a Sequence.
  void WriteMistralPattern(bool alone) {
    std::vector<JsonValue>& steps = pipeline_.pre_tokenizers;
    if (!alone) {
      steps.erase(steps.begin());
    } else if (IsOfType(steps[0], "Metaspace")) {
      steps[0] = Step("ByteLevel", {{"add_prefix_space", false}, {"use_regex", false}});
    }
    steps.insert(steps.begin(), Written(SplitStep(kMistralWords)));
  }

 private:
  JsonValue Written(Json step) const { return {std::move(step), source_.file, Reservation()}; }

  JsonValue Step(std::string_view type, Json fields = Json::object()) const {
    fields["type"] = type;
    return Written(std::move(fields));
  }

  std::string Needed(std::string_view name) const {
    std::optional<std::string> token = settings_.TokenNamed(name);
    if (!token) config_[name].Refuse(Format("but {} needs that token", settings_.tokenizer_class.name));
    return *std::move(token);
  }

  void WriteFrame(std::string_view type, std::string_view opening, std::string_view closing,
                  Json fields = Json::object()) {
    const auto with_id = [&](std::string_view name) {
      const std::string text = Needed(name);
      return Json::array({text, std::ranges::find(pipeline_.added_tokens, text, &AddedToken::content)->id});
    };
    fields["cls"] = with_id(opening);
    fields["sep"] = with_id(closing);
    pipeline_.post_processor = Step(type, std::move(fields));
  }

  void WriteWordPiece() {
    const bool lowercase = config_["do_lower_case"].BoolOr(true);
    pipeline_.normalizers = {
        Step("BertNormalizer", {{"lowercase", lowercase},
                                {"strip_accents", config_["strip_accents"].BoolOr(lowercase)},
                                {"handle_chinese_chars", config_["tokenize_chinese_chars"].BoolOr(true)}})};
    pipeline_.pre_tokenizers = {Step("BertPreTokenizer")};
    pipeline_.model = Step("WordPiece", {{"unk_token", Needed("unk_token")}});
    pipeline_.decoder = Step("WordPiece");
  }

  void WriteXlmRoberta() {
    std::erase_if(pipeline_.normalizers,
                  [](const JsonValue& step) { return !IsOfType(step, "Precompiled"); });
    if (pipeline_.normalizers.size() > 1) pipeline_.normalizers.resize(1);
    const bool prefix = config_["add_prefix_space"].BoolOr(true);
    pipeline_.decoder = Written(MetaspaceStep(prefix ? "always" : "never", true));
    pipeline_.pre_tokenizers = {Step("WhitespaceSplit"), pipeline_.decoder};
    pipeline_.model = Step("Unigram", {{"unk_id", 3}});
    WriteFrame("RobertaProcessing", "bos_token", "eos_token", {{"trim_offsets", false}});
  }

  void WriteByteLevel(ClassKind kind) {
    const bool qwen = kind == ClassKind::kQwen2 || kind == ClassKind::kQwen35;
    pipeline_.normalizers.clear();
    if (qwen || kind == ClassKind::kGptNeoX) pipeline_.normalizers.push_back(Step("NFC"));
    pipeline_.pre_tokenizers.clear();
    if (qwen)
      pipeline_.pre_tokenizers.push_back(
          Written(SplitStep(kind == ClassKind::kQwen2 ? kQwen2Words : kQwen35Words)));
    pipeline_.pre_tokenizers.push_back(
        Step("ByteLevel",
             {{"add_prefix_space", config_["add_prefix_space"].BoolOr(false)}, {"use_regex", !qwen}}));
    pipeline_.model = Step("BPE");
    pipeline_.decoder = Step("ByteLevel");
    if (kind == ClassKind::kRoberta) {
      WriteFrame("RobertaProcessing", "cls_token", "sep_token",
                 {{"trim_offsets", config_["trim_offsets"].BoolOr(true)},
                  {"add_prefix_space", config_["add_prefix_space"].BoolOr(false)}});
    }
    if (kind == ClassKind::kGptNeoX) pipeline_.post_processor = JsonValue();
  }

  void WriteByteFallback(ClassKind kind) {
    Json model = ByteFallbackModel();
    const bool prefix = kind != ClassKind::kGemma && config_["add_prefix_space"].BoolOr(true);
    if (kind == ClassKind::kGemma) {
      model["unk_token"] = Needed("unk_token");
      pipeline_.normalizers = {Written(MarkSpacesStep())};
      pipeline_.pre_tokenizers.clear();
    } else {
      std::string_view scheme = "never";
      if (prefix) scheme = config_["legacy"].BoolOr(false) ? "always" : "first";
      pipeline_.normalizers.clear();
      pipeline_.pre_tokenizers = {Written(MetaspaceStep(scheme, false))};
    }
    pipeline_.model = Written(std::move(model));
    pipeline_.decoder = Written(ByteFallbackDecoder(prefix));
  }

  const TokenizerSource& source_;
  const TokenizerSettings& settings_;
  const JsonValue& config_;
  Pipeline& pipeline_;
};

bool GivesTypes(const TokenizerSettings& settings) {
  if (!settings.config.present()) return true;
  const JsonValue inputs = settings.config["model_input_names"];
  if (!inputs.present()) return settings.tokenizer_class.name == "BertTokenizer";
  return std::ranges::count(inputs.Items(), "token_type_ids", &JsonValue::String) > 0;
}

bool TruncatesStart(const JsonValue& file, const JsonValue& config) {
  constexpr std::array<std::string_view, 2> kSides = {"right", "left"};
  const JsonValue side = config["truncation_side"];
  return side.present() ? side.OneOf(kSides) == 1 : file["truncation"]["direction"].StringOr("") == "Left";
}

}  // namespace

Pipeline::Pipeline(const TokenizerSource& source, const JsonValue& file, std::string_view model_type,
                   const Vocabulary& vocabulary, const TokenizerSettings& settings)
    : normalizers(PipelineSteps(file["normalizer"], "normalizers")),
      pre_tokenizers(PipelineSteps(file["pre_tokenizer"], "pretokenizers")),
      model(file["model"]),
      post_processor(file["post_processor"]),
      decoder(file["decoder"]),
      gives_types(GivesTypes(settings)),
      truncates_start(TruncatesStart(file, settings.config)) {
  const JsonValue& config = settings.config;
  const TokenizerClass& chosen = settings.tokenizer_class;
  const bool generic = chosen.kind == ClassKind::kGeneric;
  if (!generic && chosen.model != model_type) {
    FailFile(
        "{} holds a {} model, but its tokenizer_class, {}, reads {}. To take the file as it is, set "
        "tokenizer_class to \"TokenizersBackend\" in {}",
        source.file.native(), model_type, chosen.name, chosen.model, kTokenizerConfigFile);
  }
  config["fast_tokenizer_files"].RefuseUnless("[]");
  config["init_inputs"].RefuseUnless("[]");

  // A class that spells bytes otherwise than the vocabulary does would lose every space.
  const bool rebuilt = !generic && chosen.byte_level == HasStep(pre_tokenizers, "ByteLevel");
  added_tokens = ListAddedTokens(file, vocabulary, settings, rebuilt);
  StageWriter writer(source, settings, *this);
  if (rebuilt) writer.WriteClass();

  constexpr int64_t kLargestUnfixed = 100'000;
  if (source.takes_mistral_pattern && config["fix_mistral_regex"].BoolOr(false) &&
      vocabulary.size() > kLargestUnfixed && !pre_tokenizers.empty())
    writer.WriteMistralPattern(pre_tokenizers.size() == 1);

  cleans_spaces =
      config["clean_up_tokenization_spaces"].BoolOr(false) &&
      (model_type != "BPE" ||
       config["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"].BoolOr(false));
}

}  // namespace ballast
