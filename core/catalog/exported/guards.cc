#include "core/catalog/exported/guards.h"

#include <algorithm>

#include "core/base/units.h"
#include "core/chat/jinja/renderer.h"

namespace ballast {
namespace {

// Takes `['d']['m'].size()[1]` from the start of `rest`. Nothing if that is no size of an input.
std::optional<int64_t> TakeSize(std::string_view& rest, std::span<const TensorData> inputs) {
  constexpr std::string_view kSize = ".size()";
  const auto take_key = [&] {
    std::string key(rest.substr(0, rest.find(']')));
    rest.remove_prefix(std::min(key.size() + 1, rest.size()));
    std::erase_if(key, [](char c) { return c == '[' || c == '\''; });
    return key;
  };
  std::string name = take_key();
  while (rest.starts_with('[')) name += "_" + take_key();
  const auto input = std::ranges::find(inputs, name, &TensorData::name);
  if (input == inputs.end() || !rest.starts_with(kSize)) return std::nullopt;
  rest.remove_prefix(kSize.size());
  const int64_t dimension = ParseInteger(take_key()).value_or(-1);
  return dimension >= 0 && dimension < std::ssize(input->shape) ? std::optional(input->shape[dimension])
                                                                : std::nullopt;
}

}  // namespace

bool BreaksGuard(std::string_view guard, std::span<const TensorData> inputs) {
  // With the sizes written in, Python's arithmetic is also Jinja's.
  std::string source = "{{ ";
  for (size_t at = 0; (at = guard.find("L[")) != std::string_view::npos;) {
    source += guard.substr(0, at);
    guard.remove_prefix(at + 1);
    const std::optional<int64_t> size = TakeSize(guard, inputs);
    if (!size) return false;
    source += std::to_string(*size);
  }
  source.append(guard).append(" }}");
  // Without these it makes no string and no list, so it takes next to no memory.
  if (source.find_first_of("{[|~,'\"", 2) != std::string::npos || source.find("range") != std::string::npos)
    return false;
  try {
    jinja::Sandbox box(std::pmr::new_delete_resource(), 0);
    std::pmr::string result(&box);
    jinja::Render(jinja::Parse(source), jinja::Value::Items(&box), box, result);
    return result == "False";
  } catch (const Error&) {
    return false;
  }
}

}  // namespace ballast
