#include <nlohmann/json.hpp>

#include <array>
#include <utility>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/text/gguf_pre_tokenizers.h"
#include "core/text/gguf_tokenizer.h"
#include "core/text/pattern.h"
#include "core/text/standard_steps.h"

namespace ballast {

// Writes the stages of tokenizer.json that the metadata stands for.
class GgufTokenizer::StageReader {
 public:
  StageReader(const GgufFile& file, const GgufSpecialTokens& special, GgufVocabulary vocabulary)
      : file_(file), special_(special), architecture_(file.metadata["general.architecture"].StringOr("")) {
    read_.vocabulary_ = std::move(vocabulary);
  }

  GgufTokenizer Read() && {
    constexpr std::array<std::string_view, 5> kModels = {"gpt2", "llama", "gemma4", "bert", "t5"};
    const std::string_view model = kModels[Key("model").OneOf(kModels)];
    const std::string pre = Key("pre").StringOr("");
    if (model == "bert") {
      ReadWordPiece();
    } else if (model == "t5") {
      ReadUnigram();
    } else if (model == "gemma4" || pre == "gemma4" || pre == "granite-embed-multi-311m") {
      read_.marks_are_special_ = true;
      Use(Lists::kMerges);
      ReadByteFallback(Key("add_space_prefix").BoolOr(false));
    } else if (model == "llama") {
      Use(Lists::kScores);
      ReadByteFallback(Key("add_space_prefix").BoolOr(!architecture_.starts_with("gemma")));
      read_.added_strip_right_ = architecture_ == "phi3";
    } else {
      ReadByteLevel();
    }
    stages_["normalizer"] = {{"type", "Sequence"}, {"normalizers", std::move(normalizers_)}};
    stages_["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", std::move(pre_tokenizers_)}};
    read_.stages_ = stages_.dump();
    return std::move(read_);
  }

 private:
  using Json = nlohmann::json;
  using Special = GgufSpecialTokens::Token;

  enum class Lists : uint8_t { kTokensAlone, kScores, kMerges };

  // The special tokens around a text, any of which may be null.
  struct Frame {
    const Special* start = nullptr;
    const Special* end = nullptr;
    std::array<const Special*, 2> between{};  // The texts of a pair.
    int second_type = 0;
  };

  JsonValue Key(std::string_view key) const { return file_.metadata[Format("tokenizer.ggml.{}", key)]; }

  const Special* Needed(std::string_view name) const {
    const Special* token = special_.Find(name);
    if (token == nullptr) {
      FailFile("{}: its tokenizer needs a {}, but the metadata names none in the vocabulary",
               file_.path().native(), name);
    }
    return token;
  }

  // The token that a key such as add_bos_token adds. `usual` is for a file that does not say.
  const Special* Added(std::string_view name, bool usual) const {
    const JsonValue adds = Key(Format("add_{}", name));
    if (!adds.BoolOr(usual)) return nullptr;
    return adds.present() ? Needed(name) : special_.Find(name);
  }

  void Use(Lists lists) {
    GgufVocabulary& vocabulary = read_.vocabulary_;
    if (lists != Lists::kScores) vocabulary.scores.reset();
    if (lists != Lists::kMerges) vocabulary.merges.reset();
    if (lists == Lists::kScores && !vocabulary.scores)
      Key("model").Refuse("but the file has no tokenizer.ggml.scores");
    if (lists == Lists::kMerges && file_.FindList("tokenizer.ggml.merges") == nullptr)
      Key("model").Refuse("but the file has no tokenizer.ggml.merges");
  }

  void AddNormalizers(bool composes) {
    if (Key("normalizer.nfc").BoolOr(composes)) normalizers_.push_back({{"type", "NFC"}});
    if (Key("normalizer.lowercase").BoolOr(false)) normalizers_.push_back({{"type", "Lowercase"}});
    // The key does not say which normal form comes before that.
    Key("normalizer.strip_accents").RefuseUnless("false");
  }

  std::string_view PrependScheme() const {
    constexpr std::array<std::string_view, 3> kSchemes = {"always", "first", "never"};
    const JsonValue scheme = Key("metaspace.prepend_scheme");
    return scheme.present() ? kSchemes[scheme.OneOf(kSchemes)] : "";
  }

  void WriteFrame(const Frame& frame) {
    Json tokens = Json::object();
    const auto add_token = [&](Json& slots, const Special* token, int type) {
      if (token == nullptr) return;
      tokens[token->text] = {{"ids", Json::array({token->id})}};
      slots.push_back({{"SpecialToken", {{"id", token->text}, {"type_id", type}}}});
    };
    Json single = Json::array();
    add_token(single, frame.start, 0);
    single.push_back({{"Sequence", {{"id", "A"}}}});
    Json pair = single;
    add_token(single, frame.end, 0);
    for (const Special* token : frame.between) add_token(pair, token, 0);
    pair.push_back({{"Sequence", {{"id", "B"}, {"type_id", frame.second_type}}}});
    add_token(pair, frame.end, frame.second_type);
    stages_["post_processor"] = {
        {"type", "TemplateProcessing"}, {"single", single}, {"pair", pair}, {"special_tokens", tokens}};
  }

  void WriteUsualFrame(bool usually_starts) {
    Frame frame{.start = Added("bos_token", usually_starts), .end = Added("eos_token", false)};
    // ModernBERT's files ask for both an end and a separator, but its pairs have one token between them.
    const Special* separator = Key("add_sep_token").BoolOr(false) ? special_.Find("sep_token") : nullptr;
    frame.between[0] = frame.end != nullptr ? frame.end : separator != nullptr ? separator : frame.start;
    read_.mask_strips_left_ = architecture_ == "modern-bert";
    WriteFrame(frame);
  }

  void WriteRobertaFrame() {
    const Special* end = Added("eos_token", true);
    read_.mask_strips_left_ = true;
    WriteFrame({.start = Added("bos_token", true), .end = end, .between = {end, end}});
  }

  void ReadByteLevel() {
    const GgufPreTokenizer pre = GgufPreTokenizer::Find(Key("pre"), architecture_);
    Use(Lists::kMerges);
    AddNormalizers(pre.composes);
    for (const std::string_view regex : pre.splits) {
      if (regex.empty()) break;
      pre_tokenizers_.push_back(SplitStep(regex));
      read_.pattern_bytes_ += Pattern::BytesFor(regex);
    }
    if (pre.splits_digits) pre_tokenizers_.push_back({{"type", "Digits"}, {"individual_digits", true}});
    // The key copies a setting that only GPT-2's own pipeline follows.
    const bool prefix = pre_tokenizers_.empty() && Key("add_space_prefix").BoolOr(false);
    pre_tokenizers_.push_back(
        {{"type", "ByteLevel"}, {"add_prefix_space", prefix}, {"use_regex", pre.splits_as_gpt2}});
    stages_["model"] = {{"type", "BPE"}, {"ignore_merges", pre.ignores_merges}};
    stages_["decoder"] = {{"type", "ByteLevel"}};
    if (architecture_ == "bert") {
      WriteRobertaFrame();
    } else {
      WriteUsualFrame(pre.adds_bos);
    }
  }

  // Unless the original has a Metaspace step, each text gets a space even if it starts with one, as in
  // SentencePiece.
  void ReadByteFallback(bool prefix) {
    read_.kind_ = Kind::kByteFallback;
    const std::string_view scheme = PrependScheme();
    read_.prepends_space_ = prefix && scheme != "never";
    AddNormalizers(false);
    if (read_.prepends_space_ && !scheme.empty()) {
      pre_tokenizers_.push_back(MetaspaceStep(scheme, false));
    } else {
      if (read_.prepends_space_) normalizers_.push_back({{"type", "Prepend"}, {"prepend", kSpaceMark}});
      normalizers_.push_back(MarkSpacesStep());
    }
    stages_["model"] = ByteFallbackModel();
    if (const Special* unknown = special_.Find("unk_token")) stages_["model"]["unk_token"] = unknown->text;
    stages_["decoder"] = ByteFallbackDecoder(read_.prepends_space_);
    WriteUsualFrame(true);
  }

  void ReadWordPiece() {
    read_.kind_ = Kind::kWordPiece;
    Use(Lists::kTokensAlone);
    const bool lowercase = Key("normalizer.lowercase").BoolOr(true);
    normalizers_.push_back({{"type", "BertNormalizer"},
                            {"lowercase", lowercase},
                            {"strip_accents", Key("normalizer.strip_accents").BoolOr(lowercase)}});
    pre_tokenizers_.push_back({{"type", "BertPreTokenizer"}});
    stages_["model"] = {{"type", "WordPiece"}, {"unk_token", Needed("unk_token")->text}};
    stages_["decoder"] = {{"type", "WordPiece"}};
    const Special* start = Needed(special_.Find("cls_token") != nullptr ? "cls_token" : "bos_token");
    const Special* end = Needed("sep_token");
    WriteFrame({.start = start, .end = end, .between = {end}, .second_type = 1});
  }

  // XLM-R's, the only one that a supported family has. transformers always splits its text at white space, so
  // remove_extra_whitespaces changes nothing.
  void ReadUnigram() {
    read_.kind_ = Kind::kUnigram;
    Use(Lists::kScores);
    if (const GgufList* map = file_.FindList("tokenizer.ggml.precompiled_charsmap")) {
      if ((SizeOf(map->type) != 1 && map->type != GgufType::kString) || map->bytes > 16 * kMiB) {
        FailFile("{}: tokenizer.ggml.precompiled_charsmap is not a list of bytes, of up to 16 MiB",
                 file_.path().native());
      }
      read_.character_map_ = *map;
    }
    AddNormalizers(false);
    stages_["decoder"] = MetaspaceStep(Key("add_space_prefix").BoolOr(true) ? "always" : "never", true);
    pre_tokenizers_.push_back({{"type", "WhitespaceSplit"}});
    pre_tokenizers_.push_back(stages_["decoder"]);
    stages_["model"] = {{"type", "Unigram"}, {"unk_id", Needed("unk_token")->id}};
    constexpr TokenId kMaskId = 250'001;
    if (read_.vocabulary_.tokens.count > kMaskId) read_.lost_mask_ = kMaskId;
    WriteRobertaFrame();
  }

  const GgufFile& file_;
  const GgufSpecialTokens& special_;
  const std::string architecture_;
  GgufTokenizer read_;
  Json stages_;
  Json normalizers_ = Json::array();
  Json pre_tokenizers_ = Json::array();
};

std::optional<GgufTokenizer> GgufTokenizer::Find(const GgufFile& file, const GgufSpecialTokens& special) {
  std::optional<GgufVocabulary> vocabulary = GgufVocabulary::Find(file);
  if (!vocabulary) return std::nullopt;
  return StageReader(file, special, *std::move(vocabulary)).Read();
}

}  // namespace ballast
