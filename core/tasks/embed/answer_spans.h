#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/kernels/rows.h"
#include "core/tasks/embed/span_input.h"

namespace ballast {

// Picks answers from the logits of their starts and ends, by the rules of transformers 4's pipeline.

// Throws kInvalidArgument.
void CheckAnswering(const QuestionAnswering& answering, const std::vector<std::string>& contexts);

// The most that FindAnswers() appends.
int64_t MostCandidates(const QuestionAnswering& answering);

// Appends one window's best spans, and its empty answer if that is allowed. `logits` has a row for each token
// of its sequence, and is written over.
void FindAnswers(const QuestionAnswering& answering, const TextWindow& window, const Rows& logits,
                 std::vector<Candidate>& spans);

// Leaves the best of all the windows' spans. Those that read the same, whatever their case, add up to one
// answer. The empty answer has its lowest score in any window. It allocates in proportion to the spans and to
// the longest.
void RankAnswers(const QuestionAnswering& answering, std::string_view text, std::vector<Candidate>& spans);

}  // namespace ballast
