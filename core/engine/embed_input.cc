#include "core/engine/embed_input.h"

#include <algorithm>

#include "core/base/utf8.h"
#include "core/engine/jobs.h"

namespace ballast {
namespace {

void ReadTexts(const EmbedRequest& request, const Model& model, EmbedInput& out) {
  const Tokenizer& tokenizer = TokenizerOf(model);
  if (!request.text_pairs.empty() && request.text_pairs.size() != request.texts.size()) {
    FailArgument("there are {} texts but {} text pairs", request.texts.size(), request.text_pairs.size());
  }
  const auto prepared = [&](std::string_view text, std::pmr::string& storage) {
    if (!model.pooling().lowercase || ValidUtf8Prefix(text) != text.size()) return text;
    AppendLowercase(text, storage);
    return std::string_view(storage);
  };
  for (size_t i = 0; i < request.texts.size(); ++i) {
    std::pmr::string first(&out.heap);
    std::pmr::string second(&out.heap);
    std::optional<std::string_view> pair;
    if (!request.text_pairs.empty()) pair = prepared(request.text_pairs[i], second);
    const Encoding encoding = tokenizer.EncodeTruncated(prepared(request.texts[i], first), pair,
                                                        model.pooling().longest_text, &out.heap);
    out.ids.insert(out.ids.end(), encoding.ids.begin(), encoding.ids.end());
    out.types.insert(out.types.end(), encoding.types.begin(), encoding.types.end());
    out.starts.push_back(std::ssize(out.ids));
  }
  out.attended.assign(out.ids.size(), 1);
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

}  // namespace

EmbedInput::EmbedInput(const EmbedRequest& request, const Model& model, MemoryManager& memory)
    : heap(memory.Reserve(Purpose::kRequests, Tenure::kRequest, 0)) {
  if (!request.texts.empty() && !request.lengths.empty()) FailArgument("give texts or token ids, not both");
  if (request.texts.empty() && !request.text_pairs.empty()) FailArgument("text pairs need texts");
  CheckBatchSize(std::ssize(request.texts) + std::ssize(request.lengths));
  if (request.texts.empty()) {
    ReadIds(request, *this);
  } else {
    ReadTexts(request, model, *this);
  }
  if (count() == 0) FailArgument("there is nothing to embed");
  CheckIds(ids, model.plan().vocabulary, "token id", "the vocabulary");
  CheckIds(types, model.plan().token_types, "token type", "the model's types");
  for (int64_t i = 0; i < count(); ++i) {
    const int64_t length = LengthOf(i);
    if (length > model.context()) {
      FailArgument("sequence {} has {} tokens, which is longer than the context of model {}, which is {}", i,
                   length, Quoted(model.name()), model.context());
    }
    if (std::ranges::count(PartOf(attended, i), 1) == 0) {
      FailArgument("sequence {} has no token to attend to", i);
    }
  }
}

}  // namespace ballast
