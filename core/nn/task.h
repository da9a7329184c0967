#pragma once

#include <cstdint>

namespace ballast {

// What a network's head makes it do.
enum class Task : uint8_t {
  kGenerate,
  kEmbed,
  kClassify,        // It scores labels for a whole text.
  kClassifyTokens,  // It scores labels for each token.
  kAnswer,          // It scores each token as the start and as the end of an answer.
};

constexpr bool ScoresTokens(Task task) { return task == Task::kClassifyTokens || task == Task::kAnswer; }

}  // namespace ballast
