#include "server/openai/completion_request.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"

namespace ballast {
namespace {

void RefuseUnimplemented(const Field& body) {
  // Each with the value at which it changes nothing.
  constexpr auto kUnimplemented = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"echo", "false"},
       {"suffix", R"("")"},
       {"best_of", "1"},
       {"functions", "[]"},
       {"audio", "null"},
       {"modalities", R"(["text"])"},
       {"response_format", R"({"type": "text"})"},
       {"web_search_options", "null"},
       {"min_tokens", "0"},
       {"stop_token_ids", "[]"},
       {"use_beam_search", "false"},
       {"length_penalty", "1"},
       {"typical_p", "1"},
       {"bad_words", "[]"},
       {"prompt_logprobs", "null"},
       {"guided_json", "null"},
       {"guided_regex", "null"},
       {"guided_choice", "null"},
       {"guided_grammar", "null"},
       {"structured_outputs", "null"},
       {"grammar", "null"},
       {"json_schema", "null"},
       {"chat_template", "null"},
       {"continue_final_message", "false"},
       {"skip_special_tokens", "true"},
       {"include_stop_str_in_output", "false"},
       {"truncate_prompt_tokens", "null"}});
  for (const auto& [name, neutral] : kUnimplemented) {
    if (const Field field = body[name]; field.present() && field.json() != Json::parse(neutral))
      field.Refuse("which would change the answer, and is not implemented");
  }
}

std::string ReadContent(const Field& content) {
  if (!content.is_array()) return content.StringOr("");
  std::string text;
  for (size_t i = 0; i < content.Size(); ++i) {
    const Field part = content.At(i);
    if (part["type"].String() != "text") part["type"].Refuse("but only text is supported");
    text.append(i == 0 ? "" : "\n").append(part["text"].String());
  }
  return text;
}

ChatMessage ReadMessage(const Field& in) {
  const std::string role = in["role"].String();
  ChatMessage message{.role = role == "developer" ? "system" : role,
                      .content = ReadContent(in["content"]),
                      .name = in["name"].StringOr(""),
                      .reasoning = in["reasoning_content"].StringOr(""),
                      .tool_call_id = in["tool_call_id"].StringOr("")};
  if (role != "assistant" && !in["content"].present()) in["content"].Refuse("but it must be a string");
  const Field calls = in["tool_calls"];
  for (size_t i = 0; i < calls.Size(); ++i) {
    const Field function = calls.At(i)["function"];
    const Field arguments = function["arguments"];
    message.tool_calls.push_back({calls.At(i)["id"].StringOr(""), function["name"].String(),
                                  arguments.is_string() ? arguments.String() : arguments.ObjectText()});
  }
  return message;
}

void ReadTools(const Field& body, Chat& chat) {
  const Field tools = body["tools"];
  const Field choice = body["tool_choice"];
  const std::string mode = choice.is_object() ? "named" : choice.StringOr("auto");
  if (!choice.is_object() && mode != "auto" && mode != "none" && mode != "required")
    choice.Refuse("but it must be auto, none, required or a function");
  if (mode == "named" || mode == "required")
    chat.forced_tool = mode == "named" ? choice["function"]["name"].String() : "";
  bool found = mode != "named";
  for (size_t i = 0; i < tools.Size() && mode != "none"; ++i) {
    if (tools.At(i)["type"].String() != "function")
      tools.At(i)["type"].Refuse("but only function is supported");
    found = tools.At(i)["function"]["name"].String() == chat.forced_tool || found;
    chat.tools.push_back(tools.At(i).ObjectText());
  }
  if (!found) choice["function"]["name"].Refuse("which is not among the tools");
}

}  // namespace

GenerateRequest ReadGeneration(const Field& body) {
  RefuseUnimplemented(body);
  GenerateRequest request{
      .model = {body["model"].String()},
      .max_tokens =
          body[body["max_completion_tokens"].present() ? "max_completion_tokens" : "max_tokens"].Integer(),
      .temperature = body["temperature"].Number(),
      .top_k = body["top_k"].Integer(),
      .top_p = body["top_p"].Number(),
      .min_p = body["min_p"].Number(),
      .repetition_penalty = body["repetition_penalty"].Number(),
      .frequency_penalty = body["frequency_penalty"].Number(),
      .presence_penalty = body["presence_penalty"].Number(),
      .seed = body["seed"].Integer(),
      .ignore_eos = body["ignore_eos"].BoolOr(false),
      .stream = body["stream"].BoolOr(false)};
  if (request.top_p == 0) request.top_p = 1e-9;  // OpenAI takes 0, for the likeliest token alone.
  if (const Field stop = body["stop"]; stop.is_string()) {
    if (!stop.String().empty()) request.stops = {stop.String()};
  } else {
    for (size_t i = 0; i < stop.Size(); ++i) request.stops.push_back(stop.At(i).String());
  }
  if (const Field biases = body["logit_bias"]; !biases.ObjectText().empty()) {
    for (const auto& [key, value] : biases.json().items()) {
      const std::optional<int64_t> id = ParseInteger(key);
      if (!id || !std::in_range<int32_t>(*id)) biases[key].Refuse("but its key must be a token id");
      request.logit_bias[static_cast<int32_t>(*id)] =
          static_cast<float>(std::clamp(biases[key].Number().value_or(0), -1e6, 1e6));
    }
  }
  return request;
}

Chat ReadChat(const Field& body) {
  Chat chat{.variables = body["chat_template_kwargs"].ObjectText(),
            .add_generation_prompt = body["add_generation_prompt"].BoolOr(true)};
  const Field messages = body["messages"];
  if (messages.Size() == 0) messages.Refuse("but it must have a message");
  for (size_t i = 0; i < messages.Size(); ++i) chat.messages.push_back(ReadMessage(messages.At(i)));
  ReadTools(body, chat);
  return chat;
}

}  // namespace ballast
