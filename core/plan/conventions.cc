// The part of a Blueprint that says how a model is used, and not how it computes: its tokenizer, chat
// template, generation settings, pooling and labels. An adapter may bring any of them, and has its base's for
// the rest.

#include <algorithm>

#include "core/base/error.h"
#include "core/formats/hub_snapshot.h"
#include "core/plan/blueprint.h"

namespace ballast {
namespace {

constexpr std::string_view kGenerationFile = "generation_config.json";
constexpr std::string_view kModulesFile = "modules.json";
constexpr std::string_view kSentenceModelFile = "config_sentence_transformers.json";
constexpr std::string_view kTokenizerFile = "tokenizer.json";
constexpr std::string_view kTokenizerConfigFile = "tokenizer_config.json";
constexpr std::string_view kSpecialTokensFile = "special_tokens_map.json";
constexpr std::string_view kTemplateFile = "chat_template.jinja";

}  // namespace

bool Blueprint::BringsConventions(const Plan& of_base) {
  // PEFT reads none of an adapter's generation settings, so a cache that it filled says nothing of them.
  RequireNoDoubt(folder, kGenerationFile, /*only_listed=*/true);
  RequireNoDoubt(folder, kModulesFile, /*only_listed=*/of_base.generates());
  bool brings = false;
  for (const std::string_view file : {kGenerationFile, kModulesFile, kSentenceModelFile, kTokenizerFile,
                                      SentencePooling::kTransformerFiles[0], std::string_view("vocab.txt")}) {
    if (Watch(folder / file)) brings = true;
  }
  for (const std::string_view file : {kTokenizerConfigFile, kTemplateFile}) {
    if (Watch(folder / file) || !DoubtAbout(folder, file).empty()) brings = true;
  }
  return brings;
}

const Path& Blueprint::FolderWith(const Folders& folders, std::initializer_list<std::string_view> names) {
  if (folders.own == folders.base) return folders.own;
  const auto has = [&](std::string_view file) { return Watch(folders.own / file); };
  return std::ranges::any_of(names, has) ? folders.own : folders.base;
}

void Blueprint::ReadConventions(const Folders& folders, const JsonValue& config, const Blueprint& whole,
                                MemoryManager& memory) {
  ReadTokenizer(folders, whole.plan, memory);
  if (whole.plan.generates()) {
    if (adapter && SentencePooling::IsPooled(ReadIfThere(folder / kModulesFile, memory))) {
      FailFile(
          "{} makes the adapter an embedding model, but its base generates; merge the two and serve that",
          (folder / kModulesFile).native());
    }
    const Path& in = FolderWith(folders, {kGenerationFile});
    RequireNoDoubt(in, kGenerationFile);
    defaults = GenerationDefaults::Read(config, ReadIfThere(in / kGenerationFile, memory));
    ReadChatFormat(folders, memory);
    return;
  }

  const SentencePooling::Files sentence = ReadSentenceFiles(folders, memory);
  const std::string doubt = pooling.problem;
  if (!doubt.empty() && whole.plan.task != Task::kClassify) FailFile("{}", doubt);
  if (sentence.model.present()) charge_.Grow(sentence.model.charged_bytes() / 4);  // Its prompts are kept.
  pooling = SentencePooling::Read(sentence, whole.plan, whole.context());
  pooling.problem = doubt;
  if (whole.plan.task == Task::kClassify) {
    charge_.Grow(config.charged_bytes() / 8 + 64 * whole.plan.labels());
    scoring = Scoring::Read(config, sentence.model, whole.plan.labels());
  }
}

// Sets `pooling.problem` if a hub cache leaves one of them in doubt.
SentencePooling::Files Blueprint::ReadSentenceFiles(const Folders& folders, MemoryManager& memory) {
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
void Blueprint::ReadTokenizer(const Folders& folders, const Plan& of_whole, MemoryManager& memory) {
  const Path& in = FolderWith(folders, {kTokenizerFile, "vocab.txt"});
  if (Watch(in / kTokenizerFile)) {
    tokenizer = in / kTokenizerFile;
  } else if (of_whole.family == Family::kBert && !of_whole.padding_id && Watch(in / "vocab.txt")) {
    tokenizer = in / "vocab.txt";
  }

  const auto doubt = [&](const Path& folder_of, std::string_view file, bool only_listed) {
    if (tokenizer_problem.empty()) tokenizer_problem = DoubtAbout(folder_of, file, only_listed);
  };
  for (const Path& source : {folders.own, in}) {
    doubt(source, kTokenizerConfigFile, false);
    doubt(source, kTokenizerFile, /*only_listed=*/source != in || tokenizer.has_value());
    if (!tokenizer_problem.empty() || !HubSnapshot::At(source)) continue;
    // transformers 5 writes "backend", and neither of the older files; with the table it reads neither.
    const JsonValue settings = ReadIfThere(source / kTokenizerConfigFile, memory);
    if (settings["added_tokens_decoder"].present()) continue;
    doubt(source, kSpecialTokensFile, /*only_listed=*/source != in || settings["backend"].present());
    doubt(source, "added_tokens.json", /*only_listed=*/true);
  }
  if (!tokenizer_problem.empty()) tokenizer.reset();
}

// What is wrong here fails only chats.
void Blueprint::ReadChatFormat(const Folders& folders, MemoryManager& memory) {
  const auto read = [&](const Path& in) {
    RequireNoDoubt(in, kTemplateFile);
    RequireNoDoubt(in, "additional_chat_templates/tool_use.jinja", /*only_listed=*/true);
    const JsonValue config = ReadIfThere(in / kTokenizerConfigFile, memory);
    const JsonValue tokens = ReadIfThere(in / kSpecialTokensFile, memory);
    return ChatFormat::Read(config, tokens, Watch(in / kTemplateFile) ? in / kTemplateFile : Path());
  };
  try {
    if (!tokenizer_problem.empty()) FailFile("{}", tokenizer_problem);
    chat = read(folders.own);
    if (folders.own != folders.base && (chat.source.empty() || !Watch(folders.own / kTokenizerConfigFile))) {
      ChatFormat of_base = read(folders.base);
      chat.special_tokens.merge(of_base.special_tokens);
      if (chat.source.empty()) {
        chat.source = std::move(of_base.source);
        chat.tool_source = std::move(of_base.tool_source);
      }
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kFailedPrecondition) throw;
    chat = {.problem = error.what()};
  }
  charge_.Grow(chat.bytes());
}

}  // namespace ballast
