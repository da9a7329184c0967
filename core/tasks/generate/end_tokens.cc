#include "core/tasks/generate/end_tokens.h"

#include <algorithm>
#include <cmath>

#include "core/kernels/sampling.h"

namespace ballast {

std::vector<TokenId> FindEndTokens(const GenerateRequest& request, const Model& model,
                                   std::pmr::memory_resource* heap) {
  if (request.end_ids) return *request.end_ids;
  std::vector<TokenId> ends = model.defaults().end_tokens;
  const auto add = [&](std::string_view spelling) {
    const Tokenizer& tokenizer = *model.tokenizer();
    for (const TokenId id : tokenizer.EncodeWords(spelling, 2, heap)) {
      if (tokenizer.Spelling(id) == spelling) ends.push_back(id);
    }
  };
  if (request.chat) {
    // A chat model's turn ends with its tokenizer's token or its dialect's, which its config may not list.
    const auto& named = model.chat().special_tokens;
    if (const auto eos = named.find("eos_token"); eos != named.end()) add(eos->second);
    for (const std::string_view spelling : model.chat().DialectFor(*request.chat).end_tokens) add(spelling);
  }
  std::erase_if(ends, [&](TokenId id) { return id < 0 || id >= model.network().vocabulary; });
  return ends;
}

void PostponeEnd(std::span<const TokenId> ends, std::span<const TokenId> stops, std::span<float> logits,
                 std::span<float> scratch) {
  std::ranges::copy(logits, scratch.begin());
  for (const TokenId id : ends) logits[id] = -HUGE_VALF;
  for (const TokenId id : stops) logits[id] = -HUGE_VALF;
  if (Highest(logits) == -HUGE_VALF) std::ranges::copy(scratch.first(logits.size()), logits.begin());
}

}  // namespace ballast
