#include "core/chat/offered_tools.h"

#include "core/chat/jinja/operators.h"
#include "core/chat/jinja/printing.h"

namespace ballast {

std::pmr::vector<OfferedTool> OfferedTools(const Chat& chat, jinja::Sandbox& box) {
  using jinja::Value;
  const auto member = [&](const Value& object, std::string_view key) {
    return jinja::Index(object, Value::Literal(key), box);
  };
  const std::string forced = chat.forced_tool.value_or("");
  std::pmr::vector<OfferedTool> tools(&box);
  for (const std::string& text : chat.tools) {
    const Value whole = jinja::FromJson(text, box);
    if (!whole.is_mapping()) FailArgument("a tool must be a JSON object, but is {}", Quoted(text));
    const Value inner = member(whole, "function");
    const Value& function = inner.is_mapping() ? inner : whole;
    const Value name = member(function, "name");
    if (!name.is_text() || (!forced.empty() && forced != name.text)) continue;
    const Value strict = member(member(function, "strict").defined() ? function : whole, "strict");
    if (strict.defined() && !strict.is_none() && strict.kind != Value::Kind::kBool)
      FailArgument("'strict' of tool {} must be true or false", Quoted(name.text));
    tools.push_back({name, member(function, "parameters"), strict.truthy()});
  }
  return tools;
}

}  // namespace ballast
