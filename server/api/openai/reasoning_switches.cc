#include "server/api/openai/reasoning_switches.h"

#include <algorithm>
#include <initializer_list>

namespace ballast {
namespace {

void RefuseOtherMembers(const Field& object, std::initializer_list<std::string_view> known) {
  if (!object.is_object()) return;
  for (const auto& [name, value] : object.json().items()) {
    if (!value.is_null() && std::ranges::count(known, name) == 0)
      object[name].Refuse("which would change the answer, and is not implemented; leave it out");
  }
}

void TurnReasoning(const Field& by, bool on, Chat& chat) {
  if (chat.reasoning == !on) by.Refuse("but another parameter turns reasoning the other way; leave one out");
  chat.reasoning = on;
}

}  // namespace

void ReadReasoning(const Field& body, Chat& chat) {
  // Alibaba's, and OpenRouter's.
  const Field reasoning = body["reasoning"];
  for (const Field& flag : {body["enable_thinking"], reasoning["enabled"]}) {
    if (flag.present()) TurnReasoning(flag, flag.Bool(), chat);
  }
  RefuseOtherMembers(reasoning, {"enabled", "effort", "exclude"});
  if (reasoning["exclude"].BoolOr(false))
    reasoning["exclude"].Refuse("which is not implemented; leave it out");

  // DeepSeek's and Z.ai's.
  if (const Field type = body["thinking"]["type"]; type.present()) {
    if (type.String() != "enabled" && type.String() != "disabled")
      type.Refuse("but it must be enabled or disabled");
    TurnReasoning(type, type.String() == "enabled", chat);
  }
  RefuseOtherMembers(body["thinking"], {"type"});

  const Field effort = body["reasoning_effort"].present() ? body["reasoning_effort"] : reasoning["effort"];
  chat.reasoning_effort = effort.StringOr("");
  const bool off = chat.reasoning_effort == "none";
  // An effort that comes alone sets no switch, so that a template with no levels refuses it.
  if (off || (chat.reasoning && !chat.reasoning_effort.empty())) TurnReasoning(effort, !off, chat);
}

}  // namespace ballast
