#include "core/tasks/tune/sample.h"

#include <algorithm>
#include <array>

#include "core/base/arithmetic.h"

namespace ballast {
namespace {

int64_t CommonStart(const auto& a, const auto& b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

class SampleReader {
 public:
  SampleReader(const Model& model, SampleLimit limit, std::pmr::memory_resource* heap)
      : model_(model), longest_(limit.tokens), truncate_(limit.truncate), heap_(heap), ids_(heap) {}

  // All that follows the prompt is learned, and then the end of the text.
  Sample ReadText(const std::string& prompt, const std::string& rest) {
    ids_ = Encode(prompt + rest, true);
    const std::vector<TokenId>& ends = model_.defaults().end_tokens;
    if (!ends.empty() && (ids_.empty() || ids_.back() != ends[0])) ids_.push_back(ends[0]);
    Sample sample = Unlearned();
    Learn(sample, prompt.empty() ? 0 : CommonStart(ids_, Encode(prompt, true)), std::ssize(ids_));
    return sample;
  }

  // A reply is what the template adds for it, after what it would give the model to begin one.
  Sample ReadChat(const JsonValue& messages) {
    Chat chat{.add_generation_prompt = false};
    for (const JsonValue& message : messages.Items()) {
      message["tool_calls"].RefuseUnless("[]");
      constexpr auto kRoles = std::to_array<std::string_view>({"system", "user", "assistant", "tool"});
      chat.messages.push_back(
          {std::string(kRoles[message["role"].OneOf(kRoles)]), message["content"].String()});
    }
    if (std::ranges::count(chat.messages, "assistant", &ChatMessage::role) == 0)
      FailArgument("no message is the assistant's, so there is nothing to learn");
    const std::pmr::string whole = Render(chat);
    ids_ = Encode(whole, false);
    Sample sample = Unlearned();
    const auto tokens_before = [&](size_t end) {
      return CommonStart(ids_, Encode(std::string_view(whole).substr(0, end), false));
    };
    Chat past;
    for (const ChatMessage& message : chat.messages) {
      const bool reply = message.role == "assistant" && !past.messages.empty();
      past.add_generation_prompt = true;
      const size_t begin = reply ? CommonStart(whole, Render(past)) : 0;
      past.messages.push_back(message);
      if (!reply) continue;
      const int64_t first = tokens_before(begin);
      if (first >= longest_) break;
      past.add_generation_prompt = false;
      if (const std::pmr::string through = Render(past); whole.starts_with(through)) {
        Learn(sample, first, tokens_before(through.size()));
      } else {
        // Some templates write earlier replies otherwise than the last: without their reasoning, for one.
        const size_t reasoning = message.content.rfind("</think>");
        const std::string_view kept = Trimmed(
            std::string_view(message.content).substr(reasoning == std::string::npos ? 0 : reasoning + 8));
        const size_t found = whole.find(kept, begin);
        if (found == std::string::npos)
          FailArgument("the chat template leaves out the reply in message {}", past.messages.size());
        Learn(sample, first, tokens_before(found + kept.size()) + 1);
      }
    }
    return sample;
  }

 private:
  std::pmr::string Render(const Chat& chat) const {
    return model_.description().conventions().chat.Render(chat, heap_);
  }

  // What is to be cut may run a little past the longest. Anything else is whole, so that a refusal has its
  // length.
  TokenIds Encode(std::string_view text, bool special) const {
    constexpr int64_t kSpare = 16;
    const int64_t most = truncate_ ? longest_ + kSpare : kSaturated;
    const Tokenizer& tokenizer = *model_.tokenizer();
    return special ? std::move(tokenizer.EncodeStart(text, most, heap_).ids)
                   : tokenizer.EncodeWords(text, most, heap_);
  }

  Sample Unlearned() const {
    if (std::ssize(ids_) > longest_ && !truncate_) {
      FailArgument(
          "the sample has {} tokens, but seq_len is {}; raise seq_len, or cut such samples with truncate",
          ids_.size(), longest_);
    }
    Sample sample{TokenIds(heap_), std::ssize(ids_) > longest_};
    for (const TokenId id : std::span(ids_).first(std::min<size_t>(ids_.size(), longest_))) {
      if (id >= model_.network().vocabulary)
        FailArgument("token {} is past the model's vocabulary of {}", id, model_.network().vocabulary);
      sample.tokens.push_back(~id);
    }
    return sample;
  }

  void Learn(Sample& sample, int64_t begin, int64_t end) const {
    for (int64_t at = std::max<int64_t>(begin, 1); at < std::min(end, std::ssize(sample.tokens)); ++at)
      sample.tokens[at] = ids_[at];
  }

  const Model& model_;
  const int64_t longest_;
  const bool truncate_;
  std::pmr::memory_resource* heap_;
  TokenIds ids_;
};

}  // namespace

Sample Sample::Read(const JsonValue& line, const Model& model, SampleLimit limit,
                    std::pmr::memory_resource* heap) {
  SampleReader reader(model, limit, heap);
  const auto has = [&](std::string_view key) { return line.is_object() && line[key].present(); };
  if (has("messages") + has("text") + (has("prompt") || has("completion")) != 1)
    FailArgument(R"(an object is expected with one of "text", "messages", or "prompt" and "completion")");
  line["tools"].RefuseUnless("[]");
  if (has("messages")) return reader.ReadChat(line["messages"]);
  if (has("text")) return reader.ReadText("", line["text"].String());
  return reader.ReadText(line["prompt"].String(), line["completion"].String());
}

int64_t Sample::learned() const {
  return std::ranges::count_if(tokens, [](TokenId token) { return token >= 0; });
}

}  // namespace ballast
