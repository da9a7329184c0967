#include "core/catalog/conventions.h"

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <utility>

#include "core/base/error.h"
#include "core/text/gguf_tokenizer.h"
#include "core/text/tokenizer_file.h"

namespace ballast {
namespace {

bool SameSource(const ModelSource& one, const ModelSource& other) {
  return one.location() == other.location();
}

class ConventionReader {
 public:
  ConventionReader(const Conventions::Subject& subject, Reservation& charge, MemoryManager& memory)
      : subject_(subject),
        own_(subject.own),
        base_(subject.base == nullptr ? subject.own : *subject.base),
        charge_(charge),
        memory_(memory) {}

  Conventions Read() && {
    if (base_.gguf() != nullptr) gguf_tokens_ = GgufSpecialTokens::Read(*base_.gguf(), memory_);
    ReadTokenizer();
    if (subject_.network.generates()) {
      ReadGenerationDefaults();
      ReadChatFormat();
    } else {
      ReadPoolingAndLabels();
    }
    return std::move(read_);
  }

 private:
  // The model's own source if it has any of these parts, and else its base's.
  ModelSource& SourceWith(std::initializer_list<std::string_view> parts) const;
  void ReadTokenizer();
  std::optional<TokenizerSource> FindGgufTokenizer(const GgufFile& file);
  void ReadGenerationDefaults();
  void ReadChatFormat();
  void ReadPoolingAndLabels();
  // Sets `doubt` if one of them may be missing only from the download.
  SentencePooling::Files ReadSentenceFiles(std::string& doubt) const;

  const Conventions::Subject& subject_;
  ModelSource& own_;
  ModelSource& base_;
  Reservation& charge_;
  MemoryManager& memory_;
  GgufSpecialTokens gguf_tokens_;  // If the base is a GGUF file.
  Conventions read_;
};

ModelSource& ConventionReader::SourceWith(std::initializer_list<std::string_view> parts) const {
  if (SameSource(own_, base_)) return own_;
  return std::ranges::any_of(parts, [&](std::string_view part) { return own_.Has(part); }) ? own_ : base_;
}

std::optional<TokenizerSource> ConventionReader::FindGgufTokenizer(const GgufFile& file) {
  std::optional<GgufTokenizer> found = GgufTokenizer::Find(file, gguf_tokens_);
  if (!found) return std::nullopt;
  charge_.Grow(found->bytes());
  TokenizerSource source = TokenizerSource::In(base_, subject_.config, subject_.network.tokenizer);
  source.gguf = std::make_shared<const GgufTokenizer>(*std::move(found));
  return source;
}

// A doubt fails only text, since token ids need no tokenizer.
void ConventionReader::ReadTokenizer() {
  std::optional<TokenizerSource>& tokenizer = read_.tokenizer;
  ModelSource& in = SourceWith({kTokenizerFile, kWordListFile});
  // transformers knows an adapter's own tokenizer to be of a family only by a config.json beside it.
  const Network& network = subject_.network;
  const JsonValue config = SameSource(in, base_) ? subject_.config : in.ReadJsonIfThere(kConfigFile);
  const bool of_family = SameSource(in, base_) || config["model_type"].StringOr("") == network.model_type;
  if (const GgufFile* file = in.gguf()) {
    tokenizer = FindGgufTokenizer(*file);
  } else {
    tokenizer = TokenizerSource::Find(in, config, of_family ? network.tokenizer : TokenizerConvention());
  }
  if (tokenizer && !SameSource(in, own_) && own_.Has(kTokenizerConfigFile))
    tokenizer->settings_folder =
        TokenizerSource::In(own_, subject_.config, network.tokenizer).settings_folder;

  for (ModelSource* source : {&own_, &in}) {
    const auto ask = [&](std::string_view part, Doubt doubt) {
      if (read_.tokenizer_problem.empty()) read_.tokenizer_problem = source->DoubtAbout(part, doubt);
    };
    const bool needs_vocabulary = SameSource(*source, in) && !tokenizer;
    ask(kTokenizerFile, needs_vocabulary ? Doubt::kUnlessKnownAbsent : Doubt::kIfKnownToExist);
    ask(kTokenizerConfigFile, tokenizer ? Doubt::kUnlessKnownAbsent : Doubt::kIfKnownToExist);
    // These two repeat tokens of tokenizer.json, and every tool that fetches a tokenizer fetches them with
    // it.
    ask(kSpecialTokensFile, Doubt::kIfKnownToExist);
    ask(kAddedTokensFile, Doubt::kIfKnownToExist);
  }
  if (!read_.tokenizer_problem.empty()) tokenizer.reset();
}

void ConventionReader::ReadGenerationDefaults() {
  if (subject_.base != nullptr && SentencePooling::IsPooled(own_.ReadJsonIfThere(kModulesFile))) {
    FailFile("{} makes the adapter an embedding model, but its base generates; merge the two and serve that",
             own_.PathOf(kModulesFile).native());
  }
  ModelSource& in = SourceWith({kGenerationFile});
  in.RequireNoDoubt(kGenerationFile);
  if (const GgufFile* file = in.gguf()) {
    read_.defaults = GenerationDefaults::ReadGguf(file->metadata);
  } else {
    read_.defaults = GenerationDefaults::Read(subject_.config, in.ReadJsonIfThere(kGenerationFile));
  }
  if (read_.defaults.end_tokens.empty()) read_.defaults.end_tokens = gguf_tokens_.ends;
}

// What is wrong here fails only chats.
void ConventionReader::ReadChatFormat() {
  const auto read = [&](ModelSource& in) -> ChatFormat {
    for (const std::string& doubt :
         {read_.tokenizer_problem, in.DoubtAbout(kTemplateFile, Doubt::kUnlessKnownAbsent),
          in.DoubtAbout(kDefaultTemplateFile, Doubt::kIfKnownToExist),
          in.DoubtAbout(kToolTemplateFile, Doubt::kIfKnownToExist)}) {
      if (!doubt.empty()) return {.problem = doubt};
    }
    ChatFormat format = ChatFormat::Open(in, subject_.config, subject_.network.tokenizer, memory_);
    if (in.gguf() != nullptr) {
      for (const auto& [name, token] : gguf_tokens_.named) format.special_tokens[name] = token.text;
    }
    return format;
  };
  ChatFormat& chat = read_.chat;
  chat = read(own_);
  const bool has_settings = own_.Has(kTokenizerConfigFile);
  if (!SameSource(own_, base_) && (chat.source.empty() || !has_settings) && chat.problem.empty()) {
    ChatFormat of_base = read(base_);
    if (!has_settings) chat.special_tokens = std::move(of_base.special_tokens);
    if (chat.source.empty()) {
      chat.source = std::move(of_base.source);
      chat.problem = std::move(of_base.problem);
      if (chat.tool_source.empty()) chat.tool_source = std::move(of_base.tool_source);
    }
  }
  chat.ChooseDialects();
  charge_.Grow(chat.bytes());
}

void ConventionReader::ReadPoolingAndLabels() {
  const Network& network = subject_.network;
  std::string doubt;
  const SentencePooling::Files sentence = ReadSentenceFiles(doubt);
  if (!doubt.empty() && network.labels() == 0) FailFile("{}", doubt);
  if (sentence.model.present()) charge_.Grow(sentence.model.charged_bytes() / 4);  // Its prompts are kept.
  read_.pooling =
      SentencePooling::Read(sentence, SourceWith({kModulesFile}), network, subject_.context, memory_);
  charge_.Grow(std::ssize(read_.pooling.modules) * kKiB);
  read_.pooling.problem = doubt;
  if (read_.tokenizer) read_.tokenizer->lowercase = read_.pooling.lowercase;
  if (network.task == Task::kClassify || network.task == Task::kClassifyTokens) {
    charge_.Grow(subject_.config.charged_bytes() / 8 + 64 * network.labels());
    read_.scoring = Scoring::Read(subject_.config, sentence.model, network.labels());
  }
}

SentencePooling::Files ConventionReader::ReadSentenceFiles(std::string& doubt) const {
  SentencePooling::Files sentence;
  const auto read = [&](std::string_view part) {
    ModelSource& in = SourceWith({kModulesFile, part});
    // sentence-transformers looks for the others only beside a modules.json.
    const bool matters = part == kModulesFile || sentence.modules.present();
    if (matters && doubt.empty()) doubt = in.DoubtAbout(part, Doubt::kUnlessKnownAbsent);
    return in.ReadJsonIfThere(part);
  };
  sentence.modules = read(kModulesFile);
  if (const std::optional<Path> file = SentencePooling::PoolingFile(sentence.modules)) {
    ModelSource& in = SourceWith({kModulesFile});
    in.RequireNoDoubt(file->native());
    sentence.pooling = in.ReadJson(file->native());
  }
  sentence.model = read(kSentenceModelFile);
  for (const std::string_view part : kSentenceTransformerFiles) {
    sentence.transformer = read(part);
    if (sentence.transformer.present()) break;
  }
  if (ModelSource& in = SourceWith({kTokenizerConfigFile}); in.Has(kTokenizerConfigFile))
    sentence.tokenizer = ReadTokenizerConfig(in.PathOf(kTokenizerConfigFile), memory_);
  return sentence;
}

}  // namespace

Conventions Conventions::Read(const Subject& subject, Reservation& charge, MemoryManager& memory) {
  return ConventionReader(subject, charge, memory).Read();
}

void Conventions::Follow(const RequestDefaults& options, Reservation& charge) {
  charge.Grow(2 * options.bytes());
  if (options.system) {
    chat.system.reset();
    if (!options.system->empty()) chat.system = ChatMessage{"system", *options.system};
  }
  if (defaults.sampling.temperature == 0 && options.sampling.narrows())
    defaults.sampling.temperature = defaults.temperature.value_or(1);
  options.sampling.ApplyTo(defaults.sampling);
  if (options.sampling.temperature) defaults.temperature = options.sampling.temperature;
  if (options.seed) defaults.seed = options.seed;
  if (options.stops) {
    if (!tokenizer) FailArgument("option 'stop': the model has no tokenizer");
    defaults.stops = *options.stops;
  }
  if (options.max_tokens) {
    defaults.max_tokens = options.max_tokens;
    defaults.max_length.reset();
    defaults.limit_is_option = true;
  }
}

// It asks about every part, so that each is watched.
bool Conventions::BroughtBy(ModelSource& adapter, const Network& base) {
  // PEFT reads none of an adapter's generation settings, so a cache that it filled says nothing of them.
  adapter.RequireNoDoubt(kGenerationFile, Doubt::kIfKnownToExist);
  adapter.RequireNoDoubt(kModulesFile, base.generates() ? Doubt::kIfKnownToExist : Doubt::kUnlessKnownAbsent);
  bool brings = false;
  for (const std::string_view part :
       {kGenerationFile, kModulesFile, kSentenceModelFile, kTokenizerFile, kDefaultTemplateFile,
        kToolTemplateFile, kSentenceTransformerFiles[0], kWordListFile}) {
    if (adapter.Has(part)) brings = true;
  }
  for (const std::string_view part : {kTokenizerConfigFile, kTemplateFile}) {
    if (adapter.Has(part) || !adapter.DoubtAbout(part, Doubt::kUnlessKnownAbsent).empty()) brings = true;
  }
  return brings;
}

}  // namespace ballast
