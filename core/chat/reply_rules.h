#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/chat/chat.h"
#include "core/chat/dialect.h"
#include "core/memory/metered_resource.h"

namespace ballast {

// A set of JSON's types.
using JsonTypes = unsigned;
inline constexpr JsonTypes kNullType = 1;
inline constexpr JsonTypes kBooleanType = 2;
inline constexpr JsonTypes kNumberType = 4;
inline constexpr JsonTypes kStringType = 8;
inline constexpr JsonTypes kArrayType = 16;
inline constexpr JsonTypes kObjectType = 32;
inline constexpr JsonTypes kAnyJsonType = 63;

// The type of the value that starts `json`, if that is JSON.
JsonTypes JsonTypeAt(std::string_view json);

struct CallableTool {
  std::string name;
  // What its schema allows. Only for a syntax in which a value does not show its type.
  std::map<std::string, JsonTypes, std::less<>> parameters;
  JsonTypes other_parameters = kAnyJsonType;
};

// How one reply is to be read.
struct ReplyRules {
  // With the tools that the chat lets it call, and the place at which its `prompt` leaves it. What it holds
  // is charged to `heap`.
  static ReplyRules For(const Chat& chat, const Dialect& dialect, std::string_view prompt,
                        MeteredResource& heap);

  Dialect dialect;
  ReplyOpening opening = ReplyOpening::kAnswer;
  bool continued = false;  // It goes on from text in the prompt, so the spaces at its start count.
  std::vector<CallableTool> tools;
  bool single_call = false;  // It ends with its first call.
  // Its answer has a form of its own, and so is passed on as it is, whatever marks it holds. Calls can then
  // only take its place, and a bare one must start exactly as its form has it.
  bool constrained = false;
  // These two apply to its content, as in TextStream.
  std::vector<std::string> stops;
  bool cleans_spaces = false;
};

}  // namespace ballast
