#include "core/engine/jobs.h"

#include <algorithm>

namespace ballast {
namespace {

class ControlJob final : public Job {
 public:
  explicit ControlJob(std::function<Registry::Closing()> action) : action_(std::move(action)) {}

  bool Start(bool /*its_turn*/) override {
    closing_ = action_();
    return true;
  }

  Progress Step() override {
    const bool closed = std::ranges::all_of(closing_, [](const auto& model) { return model.expired(); });
    return closed ? Progress::kDone : Progress::kAwaitsOthers;
  }

 private:
  std::function<Registry::Closing()> action_;
  Registry::Closing closing_;
};

}  // namespace

std::unique_ptr<Job> MakeControlJob(std::function<Registry::Closing()> action) {
  return std::make_unique<ControlJob>(std::move(action));
}

Lease AcquireVersion(Registry& registry, const ModelRef& model) {
  Lease lease = registry.Acquire(model.name);
  if (!model.version.empty() && model.version != lease->folder().version) {
    Fail(ErrorCode::kNotFound, "version {} of model {} is not served; version {} is", Quoted(model.version),
         Quoted(model.name), lease->folder().version);
  }
  return lease;
}

const Tokenizer& TokenizerOf(const Model& model) {
  if (model.tokenizer() == nullptr) FailNoTokenizer(model.name());
  return *model.tokenizer();
}

void CheckIds(std::span<const int32_t> ids, int64_t limit, std::string_view what, std::string_view range) {
  const auto outside = std::ranges::find_if(ids, [&](int32_t id) { return id < 0 || id >= limit; });
  if (outside == ids.end()) return;
  FailArgument("{} {} at position {} is outside {}, which is 0 to {}", what, *outside, outside - ids.begin(),
               range, limit - 1);
}

}  // namespace ballast
