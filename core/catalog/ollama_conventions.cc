#include "core/catalog/ollama_conventions.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/base/error.h"
#include "core/chat/gotemplate/syntax.h"

namespace ballast {
namespace {

// Ollama runs these with an engine of its own, which has no penalties, and the others with llama.cpp's.
constexpr auto kFamiliesOfOwnEngine = std::to_array<std::string_view>(
    {"gemma3", "gemma3n", "gemma4", "gptoss", "gpt-oss", "lfm2", "lfm2moe", "mistral3", "qwen25vl", "qwen3",
     "qwen3moe", "qwen35", "qwen35moe", "qwen3next", "qwen3vl", "qwen3vlmoe"});

constexpr auto kFollowedParameters = std::to_array<std::string_view>(
    {"temperature", "top_k", "top_p", "min_p", "typical_p", "seed", "stop", "num_predict", "num_ctx",
     "repeat_penalty", "repeat_last_n", "presence_penalty", "frequency_penalty"});
// These say where Ollama computes and what it keeps of a full context, and change no answer that fits.
constexpr auto kPlacementParameters =
    std::to_array<std::string_view>({"num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap",
                                     "use_mlock", "low_vram", "numa", "num_keep"});

// Ollama reads any number as a whole one by dropping its fraction.
int64_t WholeOr(const JsonValue& value, int64_t fallback) {
  constexpr double kLargest = std::numeric_limits<uint32_t>::max();
  return value.present() ? static_cast<int64_t>(std::clamp(value.Number(), -kLargest, kLargest)) : fallback;
}

void FollowPenalties(const JsonValue& given, bool own_engine, Conventions& conventions) {
  if (own_engine) {
    for (const auto& [name, neutral] :
         {std::pair("repeat_penalty", 1.0), {"presence_penalty", 0.0}, {"frequency_penalty", 0.0}}) {
      if (given[name].NumberOr(neutral) != neutral)
        conventions.notes.push_back(
            Format("its parameter {} is not followed, as Ollama ignores it for this architecture", name));
    }
    return;
  }
  if (given["typical_p"].NumberOr(1) < 1)
    given["typical_p"].Refuse(
        "which is not supported; have `ollama create` make a copy with a typical_p of 1");
  const int64_t window = WholeOr(given["repeat_last_n"], 64);
  if (window <= 0) return;
  Sampling& sampling = conventions.defaults.sampling;
  sampling.penalty_window = window;
  sampling.repetition_penalty = given["repeat_penalty"].NumberOr(1.1);
  sampling.frequency_penalty = given["frequency_penalty"].NumberOr(0);
  sampling.presence_penalty = given["presence_penalty"].NumberOr(0);
}

// What the layer leaves out is Ollama's default, whatever the GGUF file recommends.
void FollowParameters(const OllamaModel& model, Conventions& conventions) {
  const JsonValue& given = model.parameters;
  const bool own_engine =
      std::ranges::count(kFamiliesOfOwnEngine, model.config["model_family"].StringOr("")) > 0;
  GenerationDefaults& defaults = conventions.defaults;
  defaults = {.sampling = {.temperature = std::max(given["temperature"].NumberOr(0.8), 0.0),
                           .top_k = std::max<int64_t>(WholeOr(given["top_k"], 40), 0),
                           .top_p = std::clamp(given["top_p"].NumberOr(0.9), 1e-9, 1.0),
                           .min_p = std::clamp(given["min_p"].NumberOr(0), 0.0, 1.0),
                           .temperature_last = !own_engine},
              .end_tokens = std::move(defaults.end_tokens)};
  FollowPenalties(given, own_engine, conventions);
  try {
    defaults.sampling.Check();
  } catch (const Error& error) {
    given.Refuse(Format("in which {}", error.what()));
  }
  if (const int64_t most = WholeOr(given["num_predict"], -1); most > 0) defaults.max_tokens = most;
  if (const int64_t seed = WholeOr(given["seed"], -1); seed != -1) defaults.seed = seed;
  for (const JsonValue& stop : given["stop"].AsList()) {
    if (!stop.String().empty()) defaults.stops.push_back(stop.String());
  }

  if (!given.present()) return;
  std::string unknown;
  for (const auto& [name, value] : given.Members()) {
    if (std::ranges::count(kFollowedParameters, name) + std::ranges::count(kPlacementParameters, name) == 0)
      unknown += (unknown.empty() ? "" : ", ") + Quoted(name);
    if (unknown.size() > 256) break;
  }
  if (!unknown.empty())
    conventions.notes.push_back("these parameters are not followed, as Ollama 0.24 ignores them: " + unknown);
}

void FollowMessages(const OllamaModel& model, ChatFormat& chat) {
  if (!model.system.empty()) chat.system = ChatMessage{"system", model.system};
  for (const JsonValue& message : model.messages.AsList()) {
    message["images"].RefuseUnless("[]");
    message["tool_calls"].RefuseUnless("[]");
    chat.examples.push_back({.role = Lowercase(message["role"].String()),
                             .content = message["content"].StringOr(""),
                             .name = message["tool_name"].StringOr(""),
                             .reasoning = message["thinking"].StringOr(""),
                             .tool_call_id = message["tool_call_id"].StringOr("")});
  }
}

// Throws kFailedPrecondition, with the cause, if chats would not be Ollama's.
OllamaTemplate InspectTemplate(const OllamaModel& model, Reservation& charge) {
  const std::string family = model.config["model_family"].StringOr("");
  if (const std::string renderer = model.config["renderer"].StringOr(""); !renderer.empty())
    FailFile("Ollama writes its chats with the built-in renderer {}, which is not supported",
             Quoted(renderer));
  // Ministral's reads calls as ReplyParser does. Ollama picks Harmony's by the architecture.
  const std::string parser =
      model.config["parser"].StringOr(family == "gptoss" || family == "gpt-oss" ? "harmony" : "");
  if (!parser.empty() && parser != "ministral")
    FailFile("Ollama reads its replies with the built-in parser {}, which is not supported", Quoted(parser));
  if (!model.chat_template) FailFile("it has no template layer");
  if (std::ssize(*model.chat_template) > kLongestTemplate)
    FailFile("its template is longer than {}", FormatBytes(kLongestTemplate));

  const int64_t syntax_bytes = gotemplate::kSyntaxBytes * std::ssize(*model.chat_template);
  charge.Grow(syntax_bytes);
  const Reservation syntax = charge.Split(syntax_bytes, Lifetime::kModel);
  OllamaTemplate form;
  try {
    form = OllamaTemplate::Inspect(*model.chat_template);
  } catch (const Error& error) {
    FailFile("in its template, {}", error.what());
  }
  for (const JsonValue& capability : model.config["capabilities"].AsList()) {
    if (capability.String() == "thinking") form.reasons = true;
  }
  const std::string_view name = std::string_view(model.name).substr(model.name.rfind('/') + 1);
  form.drops_old_reasoning = family == "qwen3" || name.starts_with("deepseek-r1:");
  return form;
}

void FollowTemplate(const OllamaModel& model, Conventions& conventions, Reservation& charge) {
  ChatFormat& chat = conventions.chat;
  const bool has_own = !chat.source.empty();
  chat.source = chat.tool_source = chat.problem = "";
  try {
    chat.ollama = InspectTemplate(model, charge);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kFailedPrecondition) throw;
    chat.problem =
        Format("{}; send it plain prompts, or load it with the option chat_template set to {}a .jinja file",
               error.what(), has_own ? "gguf, for its GGUF file's own template, or to " : "");
    conventions.notes.push_back("it cannot chat: " + chat.problem);
    return;
  }
  chat.source = *model.chat_template;
  if (chat.ollama->takes_tools && !chat.ollama->calls_are_read)
    conventions.notes.emplace_back(
        "tools are refused, as its template writes calls in a form that is not supported");
  if (!chat.ollama->reasoning_is_read)
    conventions.notes.emplace_back(
        "its reasoning has marks that are not supported, and so stays in a reply's content");
}

}  // namespace

void FollowOllamaLayers(const OllamaModel& model, const Network& network, ModelOptions& options,
                        Conventions& conventions, Reservation& charge) {
  // What is kept of a layer is smaller than what it takes now.
  charge.Grow(4 * kKiB + std::ssize(model.notes) * kKiB + model.charge.bytes());
  for (const JsonValue& layer : {model.parameters, model.messages})
    charge.Grow(layer.missing() ? 0 : layer.charged_bytes());

  conventions.notes = model.notes;
  if (const int64_t context = WholeOr(model.parameters["num_ctx"], 0); context > 0 && !options.max_context) {
    options.max_context = std::min(context, network.context);
    conventions.pooling.longest_text = std::min(conventions.pooling.longest_text, context);
  }
  if (!network.generates()) return;
  FollowParameters(model, conventions);
  FollowMessages(model, conventions.chat);
  if (options.chat_template.empty()) {
    FollowTemplate(model, conventions, charge);
  } else {
    conventions.notes.emplace_back("Ollama's template is not followed: the option chat_template replaces it");
  }
}

}  // namespace ballast
