// The part of a ModelDescription that says how a model is used, and not how it computes: its tokenizer, chat
// template, generation settings, pooling and labels. An adapter may bring any of them, and has its base's for
// the rest.

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/catalog/model_description.h"
#include "core/formats/hub_snapshot.h"

namespace ballast {
namespace {

constexpr std::string_view kGenerationFile = "generation_config.json";
constexpr std::string_view kModulesFile = "modules.json";
constexpr std::string_view kSentenceModelFile = "config_sentence_transformers.json";
constexpr std::string_view kTokenizerFile = "tokenizer.json";
constexpr std::string_view kTokenizerConfigFile = TokenizerSource::kConfigFile;
constexpr std::string_view kSpecialTokensFile = TokenizerSource::kSpecialTokensFile;
constexpr std::string_view kTemplateFile = "chat_template.jinja";
constexpr std::string_view kDefaultTemplateFile = "additional_chat_templates/default.jinja";
constexpr std::string_view kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

}  // namespace

bool ModelDescription::BringsConventions(const Network& of_base) {
  // PEFT reads none of an adapter's generation settings, so a cache that it filled says nothing of them.
  RequireNoDoubt(folder, kGenerationFile, /*only_listed=*/true);
  RequireNoDoubt(folder, kModulesFile, /*only_listed=*/of_base.generates());
  bool brings = false;
  for (const std::string_view file :
       {kGenerationFile, kModulesFile, kSentenceModelFile, kTokenizerFile, kDefaultTemplateFile,
        kToolTemplateFile, SentencePooling::kTransformerFiles[0], std::string_view("vocab.txt")}) {
    if (Watch(folder / file)) brings = true;
  }
  for (const std::string_view file : {kTokenizerConfigFile, kTemplateFile}) {
    if (Watch(folder / file) || !DoubtAbout(folder, file).empty()) brings = true;
  }
  return brings;
}

const Path& ModelDescription::FolderWith(const Folders& folders,
                                         std::initializer_list<std::string_view> names) {
  if (folders.own == folders.base) return folders.own;
  const auto has = [&](std::string_view file) { return Watch(folders.own / file); };
  return std::ranges::any_of(names, has) ? folders.own : folders.base;
}

void ModelDescription::ReadConventions(const Folders& folders, const JsonValue& config,
                                       const ModelDescription& whole, MemoryManager& memory) {
  ReadTokenizer(folders, config, memory);
  if (whole.network.generates()) {
    if (adapter && SentencePooling::IsPooled(ReadIfThere(folder / kModulesFile, memory))) {
      FailFile(
          "{} makes the adapter an embedding model, but its base generates; merge the two and serve that",
          (folder / kModulesFile).native());
    }
    const Path& in = FolderWith(folders, {kGenerationFile});
    RequireNoDoubt(in, kGenerationFile);
    defaults = GenerationDefaults::Read(config, ReadIfThere(in / kGenerationFile, memory));
    ReadChatFormat(folders, config, memory);
    return;
  }

  const SentencePooling::Files sentence = ReadSentenceFiles(folders, memory);
  const std::string doubt = pooling.problem;
  if (!doubt.empty() && whole.network.task != Task::kClassify) FailFile("{}", doubt);
  if (sentence.model.present()) charge_.Grow(sentence.model.charged_bytes() / 4);  // Its prompts are kept.
  pooling = SentencePooling::Read(sentence, whole.network, whole.context());
  pooling.problem = doubt;
  if (tokenizer) tokenizer->lowercase = pooling.lowercase;
  if (whole.network.task == Task::kClassify) {
    charge_.Grow(config.charged_bytes() / 8 + 64 * whole.network.labels());
    scoring = Scoring::Read(config, sentence.model, whole.network.labels());
  }
}

// Sets `pooling.problem` if a hub cache leaves one of them in doubt.
SentencePooling::Files ModelDescription::ReadSentenceFiles(const Folders& folders, MemoryManager& memory) {
  SentencePooling::Files sentence;
  const auto read = [&](std::string_view file, bool matters) {
    const Path& in = FolderWith(folders, {kModulesFile, file});
    if (matters && pooling.problem.empty()) pooling.problem = DoubtAbout(in, file);
    return ReadIfThere(in / file, memory);
  };
  sentence.modules = read(kModulesFile, true);
  if (const std::optional<Path> file = SentencePooling::PoolingFile(sentence.modules)) {
    const Path& in = FolderWith(folders, {kModulesFile});
    RequireNoDoubt(in, *file);
    sentence.pooling = JsonValue::Read(in / *file, memory);
  }
  // sentence-transformers looks for the others only beside a modules.json.
  sentence.model = read(kSentenceModelFile, sentence.modules.present());
  for (const std::string_view file : SentencePooling::kTransformerFiles) {
    sentence.transformer = read(file, sentence.modules.present());
    if (sentence.transformer.present()) break;
  }
  sentence.tokenizer =
      ReadIfThere(FolderWith(folders, {kTokenizerConfigFile}) / kTokenizerConfigFile, memory);
  return sentence;
}

// A doubt fails only text, since token ids need no tokenizer.
void ModelDescription::ReadTokenizer(const Folders& folders, const JsonValue& config, MemoryManager& memory) {
  const FileWatcher watch = [this](const Path& file) { return Watch(file); };
  const Path& in = FolderWith(folders, {kTokenizerFile, "vocab.txt"});
  tokenizer =
      TokenizerSource::Find(in, in == folders.base ? config : ReadIfThere(in / "config.json", memory), watch);
  if (tokenizer && in != folders.own && Watch(folders.own / kTokenizerConfigFile))
    tokenizer->settings_folder = TokenizerSource::In(folders.own, config, watch).settings_folder;

  for (const Path& source : {folders.own, in}) {
    const auto doubt = [&](std::string_view file, bool only_listed) {
      if (tokenizer_problem.empty()) tokenizer_problem = DoubtAbout(source, file, only_listed);
    };
    doubt(kTokenizerFile, /*only_listed=*/source != in || tokenizer.has_value());
    doubt(kTokenizerConfigFile, /*only_listed=*/!tokenizer);
    // These two repeat tokens of tokenizer.json, and every tool that fetches a tokenizer fetches them with
    // it.
    doubt(kSpecialTokensFile, /*only_listed=*/true);
    doubt(TokenizerSource::kAddedTokensFile, /*only_listed=*/true);
  }
  if (!tokenizer_problem.empty()) tokenizer.reset();
}

// What is wrong here fails only chats.
void ModelDescription::ReadChatFormat(const Folders& folders, const JsonValue& config,
                                      MemoryManager& memory) {
  const auto read = [&](const Path& in) -> ChatFormat {
    for (const std::string& doubt : {tokenizer_problem, DoubtAbout(in, kTemplateFile),
                                     DoubtAbout(in, kDefaultTemplateFile, /*only_listed=*/true),
                                     DoubtAbout(in, kToolTemplateFile, /*only_listed=*/true)}) {
      if (!doubt.empty()) return {.problem = doubt};
    }
    return ChatFormat::Open(in, config, [this](const Path& file) { return Watch(file); }, memory);
  };
  chat = read(folders.own);
  const bool has_settings = Watch(folders.own / kTokenizerConfigFile);
  if (folders.own != folders.base && (chat.source.empty() || !has_settings) && chat.problem.empty()) {
    ChatFormat of_base = read(folders.base);
    if (!has_settings) chat.special_tokens = std::move(of_base.special_tokens);
    if (chat.source.empty()) {
      chat.source = std::move(of_base.source);
      chat.problem = std::move(of_base.problem);
      if (chat.tool_source.empty()) chat.tool_source = std::move(of_base.tool_source);
    }
  }
  charge_.Grow(chat.bytes());
}

}  // namespace ballast
