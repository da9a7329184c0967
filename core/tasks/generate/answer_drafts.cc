#include "core/tasks/generate/answer_drafts.h"

#include <utility>

namespace ballast {

bool AnswerDrafts::Open(const Model& model, std::string_view owner) {
  const ModelOptions& options = model.options();
  enabled_ =
      model.device() == kHost &&
      (options.draft == DraftKind::kAuto ? services_.drafts_by_default : options.draft != DraftKind::kNone);
  opening_ = false;
  if (!enabled_ || options.draft != DraftKind::kModel || released_) {
    by_model_ = nullptr;
    return true;
  }
  try {
    Lease draft = services_.registry.Acquire(options.draft_model, pending_);
    opening_ = draft == nullptr;
    if (opening_) return false;
    CheckDraftModel(model, *draft);
    by_model_ = std::make_unique<ModelDrafter>(services_, model, std::move(draft), owner);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNoRoom && error.code() != ErrorCode::kResourceExhausted)
      FailFile("model {}: option 'draft': {}", Quoted(model.name()), error.what());
    ReleaseModel();
  }
  return true;
}

void AnswerDrafts::ReleaseModel() {
  released_ = true;
  opening_ = false;
  pending_ = {};
  by_model_ = nullptr;
}

void AnswerDrafts::Join(Sequence& answer, const TokenPicker& picker, StepDrafts& drafts, int64_t most,
                        int64_t expected) {
  if (!enabled_) return;
  if (by_model_) {
    by_model_->Join(answer, picker, drafts, most, expected);
    return;
  }
  ngrams_.Propose(answer.tokens(), most);
  const int64_t count = answer.MakeRoomForDraft(drafts.FindRoom(drafts.Choose(ngrams_.Chances(), 0).length));
  answer.JoinDraft(ngrams_.guesses().first(count), drafts.batch());
}

void AnswerDrafts::EndStep(int64_t drafted, int64_t accepted, std::span<const TokenId> added) {
  ngrams_.Learn(added);
  if (by_model_ && !by_model_->EndStep(drafted, accepted)) ReleaseModel();
}

}  // namespace ballast
