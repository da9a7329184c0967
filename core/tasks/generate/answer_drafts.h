#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "core/tasks/generate/model_drafter.h"
#include "core/tasks/generate/ngram_drafter.h"

namespace ballast {

// Where one generation's guesses come from, as its model's `draft` option says. A draft model is something
// that the generation can do without: when memory is short it is let go, and n-grams take its place.
class AnswerDrafts {
 public:
  explicit AnswerDrafts(const JobServices& services) : services_(services) {}

  // Call it at each try to start. False while the draft model opens. Throws if that is missing or does not
  // suit.
  bool Open(const Model& model, std::string_view owner);
  bool opening() const { return opening_; }
  // Lets go of the draft model for good.
  void ReleaseModel();

  // As ModelDrafter::Join().
  void Join(Sequence& answer, const TokenPicker& picker, StepDrafts& drafts, int64_t most, int64_t expected);
  // Ends any step of the generation. `added` are the tokens that it has given, the accepted ones first.
  void EndStep(int64_t drafted, int64_t accepted, std::span<const TokenId> added);

 private:
  JobServices services_;
  bool enabled_ = false;
  bool opening_ = false;
  bool released_ = false;
  Registry::Pending pending_;
  std::unique_ptr<ModelDrafter> by_model_;
  NgramDrafter ngrams_;
};

}  // namespace ballast
