#include "core/tasks/generate/model_drafter.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/arithmetic.h"
#include "core/base/log.h"
#include "core/estimate/footprint.h"

namespace ballast {
namespace {

// A pass that reads this many more tokens takes about twice as long.
constexpr double kTokensLikeAPass = 4;

// A wrong vocabulary costs time and no answer, so a sample will do. Relatives may differ in a few special
// tokens, and in their padding.
bool SpellAlike(const Model& model, const Model& draft) {
  const int64_t tokens = std::min(model.network().vocabulary, draft.network().vocabulary);
  if (model.tokenizer() == nullptr || draft.tokenizer() == nullptr)
    return model.network().vocabulary == draft.network().vocabulary;
  constexpr int64_t kSamples = 200;
  int64_t different = 0;
  for (int64_t i = 0; i < kSamples; ++i) {
    const auto id = static_cast<TokenId>(i * tokens / kSamples);
    if (model.tokenizer()->Spelling(id) != draft.tokenizer()->Spelling(id)) ++different;
  }
  return different <= kSamples / 20;
}

// Hopeful, since `model` may be streaming.
double GuessPassCost(const Model& model, const Model& draft) {
  return static_cast<double>(draft.description().weight_bytes) /
         static_cast<double>(4 * model.description().weight_bytes);
}

}  // namespace

void CheckDraftModel(const Model& model, const Model& draft) {
  const std::string name = Quoted(draft.name());
  if (draft.kind() != ModelKind::kGenerator) FailFile("{} does not generate", name);
  if (draft.adapter() != nullptr) FailFile("{} has an adapter; name a model without one", name);
  if (&draft.weights() == &model.weights())
    FailFile("{} cannot guess for itself; name a smaller model", name);
  if (draft.device() != kHost) FailFile("{} is on a GPU; give it the option `device: cpu`", name);
  if (!SpellAlike(model, draft))
    FailFile("{} has another vocabulary; name a smaller model with the same tokenizer", name);
}

ModelDrafter::ModelDrafter(const JobServices& services, const Model& model, Lease draft,
                           std::string_view owner)
    : services_(services),
      draft_(std::move(draft)),
      // Its state is computed in pieces of any size, so the draft model's own requests must not meet it.
      root_(draft_->CacheRoot(owner).With("draft")),
      guessed_cost_(GuessPassCost(model, *draft_)) {}

ModelDrafter::~ModelDrafter() { draft_->Rest(); }

bool ModelDrafter::Follow(std::span<const TokenId> tokens) {
  const int64_t most_tokens = RoundUp(std::ssize(tokens) + kDraftedStepTokens, kStepTokens);
  // Its list of tokens grows by doubling.
  const int64_t bytes = SequenceBytes(draft_->layout(), 2 * most_tokens, /*conversation=*/false);
  if (bytes > charge_.bytes()) {
    std::optional<Reservation> charge =
        services_.memory.TryReserve(Purpose::kRequests, bytes, /*displace=*/false);
    if (!charge) return false;
    charge_ = std::move(*charge);
  }
  std::vector<TokenId> lacking(tokens.begin() + (sequence_ ? std::ssize(sequence_->tokens()) : 0),
                               tokens.end());
  std::ranges::replace_if(lacking, [&](TokenId id) { return id >= draft_->network().vocabulary; }, 0);
  if (sequence_) {
    for (const TokenId token : lacking) sequence_->Append(token);
    return true;
  }
  sequence_.emplace(Sequence::Services{services_.memory, services_.pool, services_.cache},
                    Sequence::Setup{draft_->name(), draft_->layout(), draft_->identity(), root_,
                                    draft_->network().short_context, /*expendable=*/true},
                    lacking, most_tokens);
  return true;
}

std::optional<SequenceState> ModelDrafter::CopyState(int64_t count) {
  if (count == 1) return SequenceState();  // No pass follows the last guess.
  if (count > sequence_->TokensBeforeLong() || !sequence_->GrowIfRoom(count - 1)) return std::nullopt;
  SequenceState copy = sequence_->state();
  for (size_t group = 0; group < copy.layout().groups().size(); ++group) {
    const StateGroup& kind = copy.layout().groups()[group];
    if (!kind.recurrent()) continue;
    BlockPtr block = SpareBlock(services_.memory, kind.shape);
    if (!block) return std::nullopt;
    copy.SetBlock(group, 0, std::move(block));
  }
  return copy;
}

void ModelDrafter::Join(Sequence& answer, const TokenPicker& picker, StepDrafts& drafts, int64_t most,
                        int64_t expected) {
  const int64_t length = std::ssize(answer.tokens());
  const double cost = drafts.costs().OfDraftPass(guessed_cost_);
  const std::vector<double> chances(std::clamp<int64_t>(draft_->context() - length, 0, most),
                                    chance_.value());
  const StepDrafts::Choice choice = drafts.Choose(chances, cost);
  if (choice.length == 0 || !Follow(answer.tokens())) return;
  if (sequence_->pending() == 0) return;  // The answer's last step is being run again.
  sequence_->Reuse();
  const double catching_up = static_cast<double>(sequence_->pending() - 1) / kTokensLikeAPass * cost;
  if (catching_up > choice.saving * static_cast<double>(expected)) return;

  const int64_t tokens = std::min(sequence_->pending(), kStepTokens);
  DraftPasses* passes = drafts.FindPasses(draft_, tokens, length + choice.length);
  if (passes == nullptr || !sequence_->Join(tokens, passes->reading())) return;
  passes_ = passes;
  if (sequence_->pending() > 0) return;

  const int64_t count = answer.MakeRoomForDraft(drafts.FindRoom(choice.length));
  std::optional<SequenceState> state = count > 0 ? CopyState(count) : std::nullopt;
  if (!state) return;
  const auto guess = [&answer, &picker](int64_t index, std::span<const float> logits,
                                        std::span<float> scratch) {
    return answer.draft()[index] = picker.Guess(answer.TokensWithDraft(index), logits, scratch);
  };
  passes->AddGuesser({guess, std::ssize(drafts.batch().ids), count, &sequence_->state(), std::move(*state)});
  answer.JoinDraft(std::vector<TokenId>(count), drafts.batch());
}

bool ModelDrafter::EndStep(int64_t drafted, int64_t accepted) {
  for (int64_t i = 0; i < std::min(accepted + 1, drafted); ++i) chance_.Add(i < accepted);
  if (drafted == 0) chance_.Forget();
  const DraftPasses* passes = std::exchange(passes_, nullptr);
  if (passes == nullptr) return true;
  if (const std::optional<Error>& failure = passes->failure()) {
    Log(LogLevel::kWarning, "an answer goes on without its draft model {}: {}", Quoted(draft_->name()),
        failure->what());
    return false;
  }
  sequence_->EndStep();
  return true;
}

}  // namespace ballast
