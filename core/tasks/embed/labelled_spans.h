#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/kernels/rows.h"
#include "core/tasks/embed/span_input.h"

namespace ballast {

// Groups a token classifier's labels into spans, by the rules of transformers' pipeline.

// Throws kInvalidArgument for a label to ignore that no span could have.
void CheckLabelling(const SpanLabelling& labelling, std::span<const std::string> labels);

// Appends one window's spans, at most one for each token. `logits` has a row for each token of its sequence,
// and is written over.
void FindLabelledSpans(const SpanLabelling& labelling, const Model& model, const TextWindow& window,
                       const Rows& logits, std::vector<Candidate>& spans);

// Orders the spans of a text's windows. Of two that overlap it keeps the longer, or else the likelier.
void ResolveOverlaps(std::string_view text, std::vector<Candidate>& spans);

}  // namespace ballast
