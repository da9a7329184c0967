#include "core/tasks/embed/span_input.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/tasks/request_checks.h"

namespace ballast {
namespace {

// transformers' defaults for answering.
constexpr int64_t kUsualAnswerWindow = 384;
constexpr int64_t kUsualStride = 128;

int64_t ChooseWindow(const SpanRequest& request, const Model& model) {
  const int64_t most = model.pooling().longest_text;
  const bool answers = std::holds_alternative<QuestionAnswering>(request.task);
  const int64_t window = request.window.value_or(answers ? std::min(most, kUsualAnswerWindow) : most);
  if (window < 1 || window > most)
    FailArgument("max_seq_len is {}, but model {} takes 1 to {} tokens", window, Quoted(model.name()), most);
  if (request.stride.value_or(0) < 0) FailArgument("stride is {}, but it must be 0 or more", *request.stride);
  return window;
}

// How far each window is from the one before, when each has `room` for the text's tokens.
int64_t ChooseAdvance(const SpanRequest& request, int64_t window, int64_t room) {
  // The usual overlap gives way to a long question, which may leave less room than that.
  const int64_t usual = std::min(kUsualStride, window / 2);
  const int64_t stride = request.stride.value_or(usual < room ? usual : room / 2);
  if (stride >= room)
    FailArgument(
        "stride is {}, but a window has room for only {} of the text's tokens; make it less than that",
        stride, room);
  return room - stride;
}

void AddWindows(const SpanRequest& request, const Tokenizer& tokenizer, int64_t window, int64_t index,
                SpanInput& out) {
  const auto* answering = std::get_if<QuestionAnswering>(&request.task);
  const bool paired = answering != nullptr;
  const TokenIds question =
      tokenizer.EncodeWords(paired ? answering->questions[index] : std::string_view(), window, &out.heap);
  const PostProcessor& frame = tokenizer.post_processor();
  const int64_t room = window - frame.SpecialCount(paired) - std::ssize(question);
  if (room < 1 && !paired) FailArgument("max_seq_len is {}, which the special tokens fill", window);
  if (room < 1)
    FailContextTooLong(
        "question {} leaves no room for its context in a window of {} tokens; shorten it, or raise "
        "max_seq_len",
        index, window);

  const std::string& text = request.texts[index];
  const LocatedTokens& tokens = out.texts.emplace_back(tokenizer.Locate(text, &out.heap));
  const int64_t size = std::ssize(tokens.ids);
  const int64_t advance = size > room ? ChooseAdvance(request, window, room) : 1;
  const int64_t count = 1 + CeilDiv(std::max<int64_t>(size - room, 0), advance);
  CheckBatchSize(out.count() + count, "windows of text");
  for (int64_t i = 0; i < count; ++i) {
    const int64_t length = std::min(room, size - i * advance);
    const int64_t first = tokenizer.truncates_start() ? size - i * advance - length : i * advance;
    const std::span ids = std::span(tokens.ids).subspan(first, length);
    const TokenIds own(ids.begin(), ids.end(), &out.heap);
    const EncodedText sequence = paired ? tokenizer.Frame(question, &own) : tokenizer.Frame(own, nullptr);
    const int64_t first_row = paired ? frame.StartOfSecond(std::ssize(question)) : frame.StartOfSingle();
    if (sequence.ids.empty()) FailArgument("text {} has no tokens", index);
    if (first_row + length > std::ssize(sequence.ids) || std::ssize(sequence.ids) > window)
      FailFile("the post_processor of the model's tokenizer does not have each text once");
    out.Append(sequence);
    out.windows.push_back({index, text, ids, std::span(tokens.places).subspan(first, length), first_row});
  }
}

}  // namespace

SpanInput::SpanInput(const SpanRequest& request, const Model& model, MemoryManager& memory)
    : EncoderInput(memory) {
  const Tokenizer& tokenizer = TokenizerOf(model);
  const int64_t window = ChooseWindow(request, model);
  CheckBatchSize(std::ssize(request.texts));
  texts.reserve(request.texts.size());
  for (int64_t i = 0; i < std::ssize(request.texts); ++i) AddWindows(request, tokenizer, window, i, *this);
  CheckTokens(model.network());
}

}  // namespace ballast
