// Writes each input to the file that FUZZ_FILE names, and reads it, with the rest of its folder, as the
// daemon would. It may be refused with an Error. Anything else is a finding.
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/catalog/model_description.h"
#include "core/catalog/ollama_conventions.h"
#include "core/catalog/registry_store.h"
#include "core/catalog/weight_layouts.h"
#include "core/estimate/model_needs.h"
#include "core/formats/ollama_store.h"
#include "core/grammar/constraint_grammar.h"
#include "core/grammar/masks/token_masks.h"
#include "core/memory/metered_resource.h"
#include "core/os/process.h"
#include "core/state/conversation_file.h"
#include "core/text/tokenizer.h"
#include "tests/support/reply_reading.h"

namespace ballast {
namespace {

void UseTokenizer(const TokenizerSource& source, MemoryManager& memory, MeteredResource& heap) {
  const Tokenizer tokenizer(source, memory);
  const char* text = "  Ships carry <s>ballast</s>, 12345 t.\r\n\tÉtéﬁ 船 🚢 [MASK]";
  for (const TokenId id : tokenizer.EncodeTruncated(text, 100, &heap).ids) tokenizer.Decode(id, id % 2 == 0);
  const TokenIds words = tokenizer.EncodeWords(text, 100, &heap);
  tokenizer.JoinTruncated(words, words, 9);
}

void UseTemplate(std::string_view source, MeteredResource& heap) {
  const ChatFormat format{.source = std::string(source),
                          .special_tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}}};
  format.Render(
      {.messages = {{"system", "Be brief."}, {"user", " Héllo\n"}, {"assistant", "Ahoy"}, {"user", "Why?"}}},
      &heap);
}

void UseOllamaTemplate(std::string_view source, MeteredResource& heap) {
  ChatFormat format{.source = std::string(source), .ollama = OllamaTemplate::Inspect(source)};
  format.ollama->calls_are_read = true;
  Chat chat{.messages = {{"system", "Be brief."},
                         {"user", " Héllo\n"},
                         {"assistant", "", "", "Hm.", "", {{"1", "sail", R"({"to": ["Å", 1.5, null]})"}}},
                         {"tool", "Ahoy", "", "", "1"}}};
  if (format.ollama->takes_tools)
    chat.tools = {
        R"({"name": "sail", "parameters": {"properties": {"to": {"type": "object", "properties": {}}}}})"};
  format.Render(chat, &heap);
}

// The first line is a tool. The second stands for a template, and so picks the dialect. The rest is a reply,
// which must come to the same whole and byte by byte.
void UseReply(std::string_view input, MeteredResource& heap) {
  const std::string text = RepairUtf8(input);
  ReplyCursor lines(text, /*last=*/true);
  const Chat chat{.tools = {std::string(lines.TakeUntilOneOf("\n"))}};
  lines.TakeSpaces();
  const ReplyRules rules = ReplyRules::For(chat, Dialect::Of(lines.TakeUntilOneOf("\n")), "", heap);
  const std::string_view reply = lines.rest();
  if (ReadReply(rules, reply, {}, &heap) != ReadReply(rules, reply, EveryCut(reply), &heap)) std::abort();
}

// XGrammar must take the grammar that a constraint comes to, and an answer must be able to go on until it is
// whole. A sanitized build cannot stop a slow grammar, so large ones are only written.
void UseConstraint(const Constraint& constraint, const Path& tokenizer_file, MemoryManager& memory) {
  const std::string ebnf = ConstraintGrammar(constraint, [](int64_t /*bytes*/) {});
  if (std::ssize(ebnf) > 4 * kKiB) return;
  constexpr int64_t kTokens = 260;  // A few special ones, and one for each byte.
  static const GrammarVocabulary vocabulary(Tokenizer({.file = tokenizer_file}, memory), kTokens);
  const CompiledGrammar grammar(vocabulary, ebnf);
  const TokenMasks::Rules rules;
  TokenMasks masks(grammar, rules);
  for (int64_t step = 0; step < 20 && !masks.whole(); ++step) {
    std::vector<float> logits(kTokens);
    for (int64_t id = 0; id < kTokens; ++id) logits[id] = static_cast<float>((id + 3) * (step + 41) % 263);
    masks.Apply(logits, /*first=*/false);
    const auto best = std::ranges::max_element(logits);
    if (*best < 0) std::abort();
    masks.Accept(static_cast<TokenId>(best - logits.begin()), /*first=*/false);
  }
}

// A blob must have the size that its manifest gives, so one document stands for all the layers that are JSON.
void UseOllamaLayers(const Path& path, MemoryManager& memory) {
  const JsonValue layers = JsonValue::Read(path, memory);
  Reservation charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0);
  ModelOptions options;
  Conventions conventions;
  FollowOllamaLayers({.config = layers["config"],
                      .parameters = layers["parameters"],
                      .messages = layers["messages"],
                      .chat_template = "{{ .Prompt }}"},
                     Network(), options, conventions, charge);
}

void UseModel(const Path& path, MemoryManager& memory, MeteredResource& heap) {
  const ModelDescription model(path, {}, memory);
  if (model.adapter() != nullptr || model.script() != nullptr) return;
  const ModelNeeds needs(model, {}, {.memory = kGiB});
  needs.Place(kGiB, 0);
  LayOutWeights("m", model, /*on_gpu=*/false);
  if (const auto& tokenizer = model.conventions().tokenizer) UseTokenizer(*tokenizer, memory, heap);
}

void Zip(const Path& folder, const Path& archive) {
  const auto number = [](uint64_t value, size_t bytes) {
    return std::string(reinterpret_cast<const char*>(&value), bytes);
  };
  std::string entries;
  std::string directory;
  uint64_t count = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder)) {
    if (file.is_directory()) continue;
    const std::string name = file.path().lexically_relative(folder);
    const std::string content = ReadSystemFile(file).value_or("");
    const std::string sizes =
        number(crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size()), 4) +
        number(content.size(), 4) + number(content.size(), 4) + number(name.size(), 4);
    directory.append("PK\1\2")
        .append(12, '\0')
        .append(sizes)
        .append(10, '\0')
        .append(number(entries.size(), 4))
        .append(name);
    entries.append("PK\3\4").append(10, '\0').append(sizes).append(name).append(content);
    ++count;
  }
  std::filesystem::remove(archive);
  std::ofstream(archive, std::ios::binary)
      << entries << directory << "PK\5\6" << number(0, 4) << number(count, 2) << number(count, 2)
      << number(directory.size(), 4) << number(entries.size(), 6);
}

void Use(const Path& path, std::string_view input) {
  MemoryManager memory(256 * kMiB);
  MeteredResource heap(memory.Reserve(Purpose::kRequests, Lifetime::kRequest, 0));
  const Path name = path.filename();
  if (name == "size") {
    FormatBytes(ParseBytes(input, kGiB));
  } else if (name == "time") {
    ParseDuration(input);
  } else if (name == "chat_template.jinja") {
    UseTemplate(input, heap);
  } else if (name.extension() == ".gotmpl") {
    UseOllamaTemplate(input, heap);
  } else if (name == "reply") {
    UseReply(input, heap);
  } else if (name == "schema" || name == "regex") {
    UseConstraint(
        {name == "schema" ? Constraint::Kind::kSchema : Constraint::Kind::kRegex, std::string(input)},
        path.parent_path() / "tokenizer.json", memory);
  } else if (name == "layers.json") {
    UseOllamaLayers(path, memory);
  } else if (name == "tokenizer.json" || name == "tokenizer_config.json") {
    UseTokenizer({.file = path.parent_path() / "tokenizer.json"}, memory, heap);
  } else if (name == "model.json") {
    const Path unpacked = path.parent_path().parent_path().parent_path();
    Zip(unpacked, unpacked.parent_path() / "model.pt2");
    UseModel(unpacked.parent_path(), memory, heap);
  } else if (name.extension() == ".gguf" || OllamaStoreOf(path)) {
    UseModel(path, memory, heap);
  } else if (name == "registry.json") {
    const RegistryStore store(path.parent_path());
  } else if (name.extension() == ConversationFile::kExtension) {
    const ConversationFile file = ConversationFile::Open(path);
    std::vector<int32_t> tokens(file.size);
    file.ReadTokens(tokens);
  } else {
    UseModel(path.parent_path(), memory, heap);
  }
}

}  // namespace
}  // namespace ballast

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ballast::Path path = ballast::Environment("FUZZ_FILE").value_or("");
  static const bool tells = ballast::Environment("FUZZ_TELLS").has_value();
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  std::filesystem::remove(path);  // Some file systems flush a file that is cut and written again.
  std::ofstream(path, std::ios::binary) << input;
  try {
    ballast::Use(path, input);
    if (tells) std::cout << "accepted\n";
  } catch (const ballast::Error& error) {
    if (tells) std::cout << "refused: " << ballast::Printable(error.what()) << '\n';
  }
  return 0;
}
