#include "core/engine/requests.h"

#include "core/base/error.h"

namespace ballast {

void FailNoTokenizer(std::string_view model) {
  FailArgument("model {} has no tokenizer.json, so it takes and gives token ids, not text", Quoted(model));
}

void CheckBatchSize(int64_t sequences) {
  constexpr int64_t kMostSequences = 4096;
  if (sequences > kMostSequences) {
    Fail(ErrorCode::kResourceExhausted,
         "the request has {} sequences, and the limit is {}; send fewer at once", sequences, kMostSequences);
  }
}

}  // namespace ballast
