#include "core/tasks/embed/embed_input.h"

#include <algorithm>

#include "core/tasks/request_checks.h"

namespace ballast {
namespace {

// How far past a model's limit a text is still counted, for the message that refuses it.
constexpr int64_t kCountedExcess = 65536;

// sentence-transformers takes these names from any model, and adds nothing where there is no such prompt.
// Since it saves both as empty by default, an empty one counts only beside one that is not.
void CheckPromptName(const std::string& name, const Model& model) {
  if (name != "query" && name != "document" && name != "passage") return;
  const SentencePooling& pooling = model.pooling();
  const bool tells_apart = !pooling.Prompt("query").empty() || !pooling.Prompt("document").empty();
  if (tells_apart && (name != "query" || pooling.prompts.contains("query"))) return;
  FailArgument(
      "model {} has no prompt {}, so asking for it would change nothing. If its model card names one, send "
      "that as `prompt`, such as \"{}: \", or write it under \"prompts\" in "
      "config_sentence_transformers.json; "
      "otherwise leave out input_type and prompt_name",
      Quoted(model.name()), Quoted(name), name == "query" ? "query" : "passage");
}

[[noreturn]] void FailTooLong(const EmbedRequest& request, const Model& model, size_t index, int64_t tokens) {
  const int64_t limit = model.pooling().longest_text;
  const std::string_view beside = request.scores == EmbedRequest::Scores::kOfRelevance ? " with the query"
                                  : request.text_pairs.empty()                         ? ""
                                                                                       : " with its pair";
  FailContextTooLong(
      "text {} has {}{} tokens{}, which is longer than the context of model {}, whose max_seq_length is {}; "
      "split it, or {}",
      index, tokens < limit + kCountedExcess ? "" : "at least ", tokens, beside, Quoted(model.name()), limit,
      request.add_special_tokens ? "have it cut with `truncate`, in the request or among the model's options"
                                 : "leave out add_special_tokens and ask for `truncate`");
}

void ReadTexts(const EmbedRequest& request, const Model& model, EmbedInput& out) {
  const Tokenizer& tokenizer = TokenizerOf(model);
  if (!request.text_pairs.empty() && request.text_pairs.size() != request.texts.size()) {
    FailArgument("there are {} texts but {} text pairs", request.texts.size(), request.text_pairs.size());
  }
  if (!request.text_pairs.empty() && !request.add_special_tokens)
    FailArgument("add_special_tokens is false, but a pair of texts needs them");
  if (request.prompt_name) CheckPromptName(*request.prompt_name, model);
  const SentencePooling& pooling = model.pooling();
  const bool cuts = request.add_special_tokens && request.truncate.value_or(model.truncates());
  const int64_t limit = pooling.longest_text + (cuts ? 0 : kCountedExcess);
  const std::string_view prompt = request.prompt ? *request.prompt : pooling.Prompt(request.prompt_name);
  std::pmr::string storage(&out.heap);
  const auto prompted = [&](std::string_view text) -> std::string_view {
    if (prompt.empty()) return text;
    return storage.assign(prompt).append(text);
  };
  const auto words = [&](std::string_view text) {
    return tokenizer.EncodeWords(text, kLargestTokenId, &out.heap);
  };
  if (!prompt.empty() && !pooling.pools_prompt) {
    const TokenIds alone =
        request.add_special_tokens ? tokenizer.EncodeTruncated(prompt, limit, &out.heap).ids : words(prompt);
    out.unpooled = std::ssize(alone) - (!alone.empty() && tokenizer.IsSpecial(alone.back()) ? 1 : 0);
  }
  const bool ranks = request.scores == EmbedRequest::Scores::kOfRelevance;
  const TokenIds query = words(ranks ? prompted(request.query) : "");
  const auto encode = [&](size_t i) {
    if (ranks) {
      TokenIds document = words(request.texts[i]);
      document.resize(std::min(std::ssize(document), request.longest_document.value_or(kLargestTokenId)));
      return tokenizer.JoinTruncated(query, document, limit);
    }
    if (!request.add_special_tokens) {
      EncodedText bare(&out.heap);
      bare.ids = tokenizer.EncodeWords(prompted(request.texts[i]), limit, &out.heap);
      bare.types.resize(bare.ids.size(), 0);
      return bare;
    }
    if (request.text_pairs.empty())
      return tokenizer.EncodeTruncated(prompted(request.texts[i]), limit, &out.heap);
    const TokenIds first = words(prompted(request.texts[i]));
    return tokenizer.JoinTruncated(first, words(request.text_pairs[i]), limit);
  };
  for (size_t i = 0; i < request.texts.size(); ++i) {
    const EncodedText encoding = encode(i);
    if (std::ssize(encoding.ids) > pooling.longest_text)
      FailTooLong(request, model, i, std::ssize(encoding.ids));
    out.Append(encoding);
  }
}

void CheckTask(const EmbedRequest& request, const Model& model) {
  if (request.scores != EmbedRequest::Scores::kNone && ScoresTokens(model.network().task))
    FailArgument("model {} is {}, and does not score whole texts", Quoted(model.name()), DescribeUse(model));
  if (request.scores != EmbedRequest::Scores::kOfLabels && !request.want_token_logits)
    model.pooling().RequireKnown();
  const int64_t labels = model.network().labels();
  if (request.scores != EmbedRequest::Scores::kNone && labels == 0)
    FailArgument("model {} has no classification head, so it gives no scores; use a cross-encoder",
                 Quoted(model.name()));
  if (request.scores == EmbedRequest::Scores::kOfRelevance && labels != 1)
    FailArgument("model {} has {} labels, and reranking needs one; classify with it instead",
                 Quoted(model.name()), labels);
  const int64_t width = model.pooling().Width(model.network().hidden);
  if (const int64_t wanted = request.dimensions.value_or(width); wanted < 1 || wanted > width)
    FailArgument("dimensions is {}, but model {} gives 1 to {}", wanted, Quoted(model.name()), width);
  if (request.prompt && request.prompt_name) FailArgument("give a prompt or a prompt's name, not both");
  if ((request.prompt || request.prompt_name) && !request.lengths.empty())
    FailArgument("a prompt goes before texts, not token ids");
  constexpr size_t kLongestPrompt = 16 << 10;  // It is tokenized with every text.
  if (request.prompt.value_or("").size() > kLongestPrompt)
    FailArgument("the prompt is longer than {} bytes", kLongestPrompt);
}

void ReadIds(const EmbedRequest& request, EmbedInput& out) {
  for (const int64_t length : request.lengths) out.starts.push_back(out.starts.back() + length);
  const auto fits = [&](const std::vector<int32_t>& list) {
    return list.empty() || list.size() == request.ids.size();
  };
  if (out.starts.back() != std::ssize(request.ids) || !fits(request.attention_mask) ||
      !fits(request.token_types)) {
    FailArgument("the attention mask and the token types must have the shape of the ids");
  }
  CheckIds(request.attention_mask, 2, "attention mask value", "its range");
  out.ids.assign(request.ids.begin(), request.ids.end());
  out.types.assign(request.token_types.begin(), request.token_types.end());
  out.types.resize(out.ids.size(), 0);
  out.attended.assign(request.attention_mask.begin(), request.attention_mask.end());
  out.attended.resize(out.ids.size(), 1);
}

// Ids from another tokenizer are valid numbers too. All that can tell them from the model's own is the
// special tokens around them.
void CheckOwnIds(EmbedInput& input, const Model& model) {
  const TokenIds special = model.tokenizer()->EncodeTruncated("", model.context(), &input.heap).ids;
  constexpr std::string_view kAdvice =
      "Send text: LangChain's OpenAIEmbeddings sends OpenAI's token ids unless it has "
      "check_embedding_ctx_length=False. To have ids taken as they are, set add_special_tokens to false";
  if (special.empty()) {
    FailArgument(
        "the input is token ids, and model {} has no special tokens to show that they are its own. {}",
        Quoted(model.name()), kAdvice);
  }
  for (int64_t i = 0; i < input.count(); ++i) {
    const std::span ids = input.PartOf(input.ids, i);
    const auto leading = std::ranges::mismatch(special, ids).in1 - special.begin();
    const std::span trailing = std::span(special).subspan(leading);
    if (ids.size() < special.size() || !std::ranges::equal(trailing, ids.last(trailing.size()))) {
      FailArgument(
          "input {} is token ids that lack the special tokens of model {}, so they are not its own. {}", i,
          Quoted(model.name()), kAdvice);
    }
  }
}

}  // namespace

EmbedInput::EmbedInput(const EmbedRequest& request, const Model& model, MemoryManager& memory)
    : EncoderInput(memory) {
  CheckTask(request, model);
  if (!request.texts.empty() && !request.lengths.empty()) FailArgument("give texts or token ids, not both");
  if (request.texts.empty() && !request.text_pairs.empty()) FailArgument("text pairs need texts");
  CheckBatchSize(std::ssize(request.texts) + std::ssize(request.lengths));
  if (request.texts.empty()) {
    ReadIds(request, *this);
    if (request.doubt_ids && model.tokenizer() != nullptr) CheckOwnIds(*this, model);
  } else {
    ReadTexts(request, model, *this);
  }
  if (count() == 0)
    FailArgument("there is nothing to {}", request.scores == EmbedRequest::Scores::kNone ? "embed" : "score");
  CheckTokens(model.network());
  for (int64_t i = 0; i < count(); ++i) {
    const int64_t length = LengthOf(i);
    if (length > model.context()) {
      FailContextTooLong(
          "sequence {} has {} tokens, which is longer than the context of model {}, which is {}", i, length,
          Quoted(model.name()), model.context());
    }
    if (request.truncate.value_or(false) && length > model.pooling().longest_text) {
      FailArgument("sequence {} has {} tokens, and `truncate` cuts only text; send text, or at most {} ids",
                   i, length, model.pooling().longest_text);
    }
    if (std::ranges::count(PartOf(attended, i).subspan(std::min(unpooled, length)), 1) == 0) {
      FailArgument("sequence {} has no token to attend to", i);
    }
  }
}

}  // namespace ballast
