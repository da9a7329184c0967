#include "core/tasks/embed/encoder_input.h"

#include <algorithm>

#include "core/tasks/request_checks.h"

namespace ballast {

void EncoderInput::Append(const EncodedText& sequence) {
  ids.insert(ids.end(), sequence.ids.begin(), sequence.ids.end());
  types.insert(types.end(), sequence.types.begin(), sequence.types.end());
  attended.resize(ids.size(), 1);
  starts.push_back(std::ssize(ids));
}

void EncoderInput::CheckTokens(const Network& network) const {
  CheckIds(ids, network.vocabulary, "token id", "the vocabulary");
  if (network.type_table != kNoWeight)
    CheckIds(types, network.token_types, "token type", "the model's types");
}

int64_t EncoderInput::Longest() const {
  int64_t longest = 0;
  for (int64_t i = 0; i < count(); ++i) longest = std::max(longest, LengthOf(i));
  return longest;
}

}  // namespace ballast
