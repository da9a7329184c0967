#include "server/api/openai/completion_writer.h"

#include <algorithm>
#include <ctime>

#include "core/base/utf8.h"
#include "core/text/text_piece.h"
#include "server/api/openai/openai.h"

namespace ballast {
namespace {

Json FinishOf(const std::optional<FinishReason>& reason) {
  if (!reason) return nullptr;
  if (reason == FinishReason::kToolCalls) return "tool_calls";
  return reason == FinishReason::kEos || reason == FinishReason::kStop ? "stop" : "length";
}

Json CallEntry(const std::string& id, const std::string& name, const std::string& arguments) {
  return {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}};
}

// Clients join all the strings of a call's deltas, so only the first has its id, type and name.
Json DeltaEntry(const CallDelta& delta, const CallIds& ids) {
  Json entry = delta.name.empty() ? Json{{"function", {{"arguments", delta.arguments}}}}
                                  : CallEntry(ids.Of(delta.index), delta.name, delta.arguments);
  entry["index"] = delta.index;
  return entry;
}

float Finite(float logprob) { return std::max(logprob, -9999.0F); }

Json ChatLogprob(const TokenLogprob& token) {
  return {{"token", token.bytes},
          {"logprob", Finite(token.logprob)},
          {"bytes", std::vector<uint8_t>(token.bytes.begin(), token.bytes.end())}};
}

size_t EchoedIn(const GeneratedPiece& piece) {
  return piece.prompt_logprobs ? piece.prompt_logprobs->positions.size() : 0;
}

// One position at a time, since all of them as a document would take many times what was reserved. The
// prompt's come first, and `item` is told each one's index.
void WriteList(const GeneratedPiece& piece, ReplyText& text,
               const std::function<Json(const PositionLogprobs&, size_t)>& item) {
  const size_t echoed = EchoedIn(piece);
  text.Add("[");
  text.AddList(echoed + piece.logprobs.size(), [&piece, echoed, item](size_t index) {
    return Dump(item(
        index < echoed ? piece.prompt_logprobs->positions[index] : piece.logprobs[index - echoed], index));
  });
  text.Add("]");
}

void WriteChatLogprobs(const GeneratedPiece& piece, ReplyText& text) {
  text.Add(R"({"content":)");
  WriteList(piece, text, [](const PositionLogprobs& position, size_t /*index*/) {
    Json entry = ChatLogprob(position.chosen);
    Json& likeliest = entry["top_logprobs"] = Json::array();
    for (const TokenLogprob& token : position.likeliest) likeliest.push_back(ChatLogprob(token));
    return entry;
  });
  text.Add("}");
}

void WriteTextLogprobs(const GeneratedPiece& piece, int64_t& characters, ReplyText& text) {
  const size_t echoed = EchoedIn(piece);
  if (echoed > 0) characters = piece.prompt_logprobs->text_offsets.back();
  const auto predicted = [echoed](size_t index) { return index > 0 || echoed == 0; };
  text.Add(R"({"tokens":)");
  WriteList(piece, text,
            [](const PositionLogprobs& position, size_t /*index*/) { return position.chosen.bytes; });
  text.Add(R"(,"token_logprobs":)");
  WriteList(piece, text, [predicted](const PositionLogprobs& position, size_t index) {
    return predicted(index) ? Json(Finite(position.chosen.logprob)) : Json();
  });
  text.Add(R"(,"top_logprobs":)");
  WriteList(piece, text, [predicted](const PositionLogprobs& position, size_t index) {
    if (!predicted(index)) return Json();
    Json likeliest = Json::object();
    for (const TokenLogprob& token : position.likeliest)
      likeliest.emplace(RepairUtf8(token.bytes), Finite(token.logprob));
    likeliest.emplace(RepairUtf8(position.chosen.bytes), Finite(position.chosen.logprob));
    return likeliest;
  });
  text.Add(R"(,"text_offset":)");
  WriteList(piece, text, [&piece, &characters, echoed](const PositionLogprobs& position, size_t index) {
    if (index < echoed) return piece.prompt_logprobs->text_offsets[index];
    return std::exchange(characters, characters + CountChars(position.chosen.bytes));
  });
  text.Add("}");
}

}  // namespace

CompletionWriter::CompletionWriter(Form form)
    : form_(std::move(form)),
      id_(NewReplyId(form_.chat ? "chatcmpl-" : "cmpl-")),
      created_(std::time(nullptr)),
      choices_(form_.choices) {}

std::string CompletionWriter::Head() const {
  const char* object = !form_.chat    ? "text_completion"
                       : form_.stream ? "chat.completion.chunk"
                                      : "chat.completion";
  return (form_.stream ? "data: " : "") +
         Unclosed({{"id", id_}, {"object", object}, {"created", created_}, {"model", form_.model}}) +
         R"(,"choices":[)";
}

Json CompletionWriter::Message(const Choice& choice, const GeneratedPiece& piece) const {
  Json message = Json::object();
  if (!choice.begun) message["role"] = "assistant";
  if (!choice.begun || !piece.text->empty()) message["content"] = *piece.text;
  if (!form_.stream && piece.text->empty() && !piece.tool_calls.empty()) message["content"] = nullptr;
  if (!piece.reasoning.empty()) message["reasoning_content"] = piece.reasoning;
  if (form_.stream) {
    for (const CallDelta& delta : piece.call_deltas)
      message["tool_calls"].push_back(DeltaEntry(delta, choice.ids));
  } else {
    for (int64_t index = 0; const ToolCall& call : piece.tool_calls)
      message["tool_calls"].push_back(CallEntry(choice.ids.Of(index++), call.name, call.arguments));
  }
  return message;
}

void CompletionWriter::Add(int64_t index, const GeneratedPiece& piece, const std::optional<Timings>& timings,
                           ReplyText& text) {
  if (piece.finish) {
    completion_tokens_ += piece.generated_tokens;
    reasoning_tokens_ += piece.reasoning_tokens;
  }
  if (piece.finish && index % form_.choices_per_prompt == 0) {
    prompt_tokens_ += piece.prompt_tokens;
    cached_tokens_ += piece.cached_tokens;
  }
  Choice& choice = choices_[index];
  const bool empty =
      piece.text->empty() && piece.reasoning.empty() && piece.call_deltas.empty() && piece.logprobs.empty();
  if (empty && choice.begun && !piece.finish) return;

  text.Add(form_.stream || !std::exchange(begun_, true) ? Head() : ",");
  const char* key = !form_.chat ? "text" : form_.stream ? "delta" : "message";
  text.Add(Unclosed({{"index", index},
                     {key, form_.chat ? Message(choice, piece) : Json(*piece.text)},
                     {"finish_reason", FinishOf(piece.finish)}}));
  choice.begun = true;
  text.Add(R"(,"logprobs":)");
  if (!form_.logprobs) {
    text.Add("null");
  } else {
    form_.chat ? WriteChatLogprobs(piece, text) : WriteTextLogprobs(piece, choice.characters, text);
  }
  // They are for the stream's last event.
  const bool timed = timings && !form_.usage_event;
  const std::string last_member = timed ? R"(,"timings":)" + Dump(TimingsObject(*timings)) : "";
  text.Add(form_.stream ? "}]" + last_member + "}\n\n" : "}");
}

void CompletionWriter::Finish(const Timings& timings, ReplyText& text) const {
  const Json usage = {{"prompt_tokens", prompt_tokens_},
                      {"completion_tokens", completion_tokens_},
                      {"total_tokens", prompt_tokens_ + completion_tokens_},
                      {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}},
                      {"completion_tokens_details", {{"reasoning_tokens", reasoning_tokens_}}}};
  const std::string tail =
      Format(R"(],"usage":{},"timings":{}}})", Dump(usage), Dump(TimingsObject(timings)));
  text.Add(!form_.stream ? tail : (form_.usage_event ? Head() + tail + "\n\n" : "") + "data: [DONE]\n\n");
}

}  // namespace ballast
