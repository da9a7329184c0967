#include "core/text/pipeline_steps.h"

#include <array>

namespace ballast {

std::vector<JsonValue> PipelineSteps(const JsonValue& stage, std::string_view list_key) {
  constexpr size_t kMostSteps = 64;
  if (!stage.present()) return {};
  if (stage["type"].String() != "Sequence") return {stage};
  std::vector<JsonValue> steps;
  for (const JsonValue& item : stage[list_key].Items()) {
    for (JsonValue& step : PipelineSteps(item, list_key)) steps.push_back(std::move(step));
    if (steps.size() > kMostSteps) stage.Refuse("which has too many steps");
  }
  return steps;
}

Metaspace::Metaspace(const JsonValue& step) : mark(step["replacement"].String()) {
  constexpr std::array<std::string_view, 3> kSchemes = {"always", "first", "never"};
  if (step["prepend_scheme"].present())
    prepend = static_cast<Prepend>(step["prepend_scheme"].OneOf(kSchemes));
  if (!step["add_prefix_space"].BoolOr(true)) prepend = Prepend::kNever;
}

}  // namespace ballast
