#include "core/grammar/masks/token_masks.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/grammar/masks/library.h"

namespace ballast {
namespace {

constexpr int64_t kWordBits = 32;

void SetBit(std::vector<uint32_t>& words, TokenId id, bool value) {
  const uint32_t bit = uint32_t{1} << (id % kWordBits);
  uint32_t& word = words[id / kWordBits];
  word = value ? word | bit : word & ~bit;
}

// Most masks allow nearly all tokens or nearly none, so most words take one step.
void RuleOut(std::span<float> logits, std::span<const uint32_t> allowed) {
  const int64_t whole_words = std::ssize(logits) / kWordBits;
  for (int64_t word = 0; word < whole_words; ++word) {
    float* values = &logits[word * kWordBits];
    if (allowed[word] == 0) {
      std::fill_n(values, kWordBits, -HUGE_VALF);
      continue;
    }
    for (uint32_t rest = ~allowed[word]; rest != 0; rest &= rest - 1)
      values[std::countr_zero(rest)] = -HUGE_VALF;
  }
  for (int64_t id = whole_words * kWordBits; id < std::ssize(logits); ++id) {
    if ((allowed[whole_words] >> (id % kWordBits) & 1) == 0) logits[id] = -HUGE_VALF;
  }
}

}  // namespace

struct TokenMasks::Library {
  xgrammar::GrammarMatcher matcher;
};

TokenMasks::TokenMasks(const CompiledGrammar& grammar, const Rules& rules)
    : vocabulary_(grammar.vocabulary),
      rules_(rules),
      counts_as_text_(CeilDiv(vocabulary_.size, kWordBits), ~uint32_t{0}),
      allowed_(counts_as_text_.size()),
      library_(std::make_unique<Library>(xgrammar::GrammarMatcher(grammar.library->grammar))) {
  for (const auto& [id, spelling] : vocabulary_.special)
    SetBit(counts_as_text_, id, rules.dialect != nullptr && rules.dialect->IsMark(spelling));
  for (const TokenId id : rules.ends) SetBit(counts_as_text_, id, false);
  if (!library_->matcher.AcceptString(rules.written)) {
    FailArgument(
        "the reply goes on from {}, which is not the start of what its constraint or its tools allow",
        Quoted(rules.written));
  }
}

TokenMasks::~TokenMasks() = default;

bool TokenMasks::whole() const { return library_->matcher.IsCompleted(); }

// The grammar was compiled for each token's usual text, so these are tried one by one.
void TokenMasks::AllowAtStart() {
  for (const auto& [id, text] : vocabulary_.at_start) {
    const bool allowed = library_->matcher.AcceptString(text);
    if (allowed) library_->matcher.Rollback();
    SetBit(allowed_, id, allowed);
  }
}

void TokenMasks::Apply(std::span<float> logits, bool first) {
  int64_t words = std::ssize(allowed_);
  DLTensor mask{.data = allowed_.data(),
                .device = {kDLCPU, 0},
                .ndim = 1,
                .dtype = xgrammar::GetBitmaskDLType(),
                .shape = &words};
  library_->matcher.FillNextTokenBitmask(&mask);
  if (first) AllowAtStart();
  for (int64_t word = 0; word < words; ++word) allowed_[word] &= counts_as_text_[word];
  if (whole()) {
    for (const TokenId id : rules_.ends) SetBit(allowed_, id, true);
    for (const TokenId id : rules_.stops) SetBit(allowed_, id, true);
  }
  RuleOut(logits, allowed_);
}

void TokenMasks::Accept(TokenId token, bool first) {
  const auto other = std::ranges::lower_bound(vocabulary_.at_start, token, {}, &GrammarVocabulary::Token::id);
  const bool differs = first && other != vocabulary_.at_start.end() && other->id == token;
  if (!(differs ? library_->matcher.AcceptString(other->text) : library_->matcher.AcceptToken(token)))
    Fail(ErrorCode::kInternal, "token {} was picked, but its grammar does not allow it", token);
}

}  // namespace ballast
