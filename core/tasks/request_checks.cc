#include "core/tasks/request_checks.h"

#include <algorithm>
#include <array>

namespace ballast {

Lease AcquireVersion(Registry& registry, const ModelRef& model, Registry::Pending& pending) {
  Lease lease = registry.Acquire(model.name, pending);
  if (lease && !model.version.empty() && model.version != lease->folder().version) {
    Fail(ErrorCode::kNotFound, "version {} of model {} is not served; version {} is", Quoted(model.version),
         Quoted(model.name), lease->folder().version);
  }
  return lease;
}

std::string_view DescribeUse(const Model& model) {
  switch (model.network().task) {
    case Task::kClassify:
      return "a text classifier: it takes Classify (`ballast classify`)";
    case Task::kClassifyTokens:
      return "a token classifier: it takes ClassifyTokens (`ballast classify-tokens`)";
    case Task::kAnswer:
      return "a question answerer: it takes Answer (`ballast answer`)";
    case Task::kGenerate:
    case Task::kEmbed:
      break;
  }
  return Describe(model.kind());
}

Lease AcquireKind(Registry& registry, const ModelRef& model, ModelKind kind, Registry::Pending& pending) {
  Lease lease = AcquireVersion(registry, model, pending);
  if (lease && lease->kind() != kind) {
    constexpr std::array kVerbs = {"generate", "embed", "run as a program"};
    FailArgument("model {} is {}, and does not {}", Quoted(model.name), DescribeUse(*lease),
                 kVerbs[static_cast<size_t>(kind)]);
  }
  return lease;
}

void RequireRoom(const JobServices& services, const Model& model, const StepRoom& step, int64_t own,
                 std::string_view what, std::string_view advice) {
  for (const auto& [device, bytes] : step) {
    const int64_t needed = bytes + (device == kHost ? own : 0);
    const int64_t room = services.registry.RoomFor(model, device);
    if (needed > room) services.memory.Refuse(false, what, needed, room, advice, device);
  }
}

Job::Demand DemandOf(const JobServices& services, const Model& model, const StepRoom& step, int64_t own,
                     int64_t steps) {
  const DeviceId device = model.device();
  return {.model = model.name(),
          .device = device,
          .bytes = step.at(device) + (device == kHost ? own : 0),
          .room = services.registry.RoomFor(model, device),
          .steps = steps};
}

const Tokenizer& TokenizerOf(const Model& model) {
  if (!model.tokenizer_problem().empty()) FailFile("{}", model.tokenizer_problem());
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
