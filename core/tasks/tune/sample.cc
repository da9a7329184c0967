#include "core/tasks/tune/sample.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/formats/json_value.h"
#include "core/tasks/tune/training_chat.h"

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

  Sample ReadChat(const TrainingChat& chat) {
    ids_ = Encode(chat.text(), false);
    Sample sample = Unlearned();
    const auto tokens_before = [&](size_t end) {
      return CommonStart(ids_, Encode(chat.text().substr(0, end), false));
    };
    for (size_t index = 0; index < chat.messages(); ++index) {
      if (!chat.IsReply(index)) continue;
      const TrainingChat::Reply reply = chat.FindReply(index);
      const int64_t first = tokens_before(reply.begin);
      if (first >= longest_) break;
      Learn(sample, first, tokens_before(reply.end) + (reply.before_end_token ? 1 : 0));
    }
    return sample;
  }

 private:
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

Sample Sample::Read(std::string_view text, const std::string& place, const Model& model, SampleLimit limit,
                    MeteredResource& heap) {
  heap.Add(std::ssize(text) * JsonValue::kExpansion);
  const JsonValue line = JsonValue::Parse(text, place);
  SampleReader reader(model, limit, &heap);
  const auto has = [&](std::string_view key) { return line.is_object() && line[key].present(); };
  if (has("messages") + has("text") + (has("prompt") || has("completion")) != 1)
    FailArgument(R"(an object is expected with one of "text", "messages", or "prompt" and "completion")");
  if (has("messages"))
    return reader.ReadChat(TrainingChat(text, model.description().conventions().chat, heap));
  line["tools"].RefuseUnless("[]");
  if (has("text")) return reader.ReadText("", line["text"].String());
  return reader.ReadText(line["prompt"].String(), line["completion"].String());
}

int64_t Sample::learned() const {
  return std::ranges::count_if(tokens, [](TokenId token) { return token >= 0; });
}

}  // namespace ballast
