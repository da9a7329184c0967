#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace ballast {

// How a call's arguments are written.
enum class ArgumentSyntax : uint8_t {
  kJson,    // {"town": "Oslo", "days": 2}
  kXml,     // <parameter=town>\nOslo\n</parameter>\n for each. A value that is not a string is JSON.
  kGemma,   // {town:<|"|>Oslo<|"|>,days:2}. Keys are bare at every depth, and strings have no escapes.
  kPython,  // (town="Oslo", days=2), with Python's values or JSON's.
};

inline constexpr std::string_view kXmlParameter = "<parameter=";
inline constexpr std::string_view kXmlParameterEnd = "</parameter>";
inline constexpr std::string_view kGemmaQuote = "<|\"|>";

// One way to write tool calls. The texts are exactly those of its templates, spaces included:
//
//   calls = mark open call (between call)* close end_mark
//   call  = before_name NAME after_name [ID after_id] ARGUMENTS after_arguments
struct CallForm {
  // Whether a call is a JSON object that holds its name.
  bool is_object() const { return before_name.starts_with('{'); }

  ArgumentSyntax syntax = ArgumentSyntax::kJson;
  std::string_view mark;  // Empty if calls are bare, in which case they can only open the answer.
  std::string_view open;
  std::string_view before_name;
  std::string_view after_name;
  std::string_view after_id;  // Empty if a call has no id here. An id is nine letters and digits.
  std::string_view after_arguments;
  std::string_view between;  // Empty if a reply has one call at most.
  std::string_view close;
  std::string_view end_mark;
};

// How the reasoning is told from the answer:
//
//   reply = [open REASONING close after_close] (answer_open CONTENT answer_close | calls)
//
// Spaces may come between these parts.
struct ReasoningForm {
  std::string_view open;
  std::string_view close;
  std::string_view after_close;
  // With channels every answer has these. Otherwise one that follows reasoning may.
  std::string_view answer_open;
  std::string_view answer_close;
};

// Where a prompt leaves the model.
enum class ReplyOpening : uint8_t {
  kAnswer,       // The model does not reason, or the prompt has closed the reasoning.
  kMayReason,    // The model decides.
  kInReasoning,  // The prompt has opened the reasoning.
};

// How the models of a family write their replies. Marks are text here, whether or not they are special
// tokens.
struct Dialect {
  // That of a chat template, in Jinja's language or Go's, by the marks that its source names.
  static Dialect Of(std::string_view source);

  // Whether a special token, which is otherwise left out of the text, is a mark or a part of one.
  bool IsMark(std::string_view token) const;
  ReplyOpening OpeningAfter(std::string_view prompt) const;

  std::string_view name;
  // What the template asks for. Null if that is a form that no dialect has, and tools are then refused.
  const CallForm* calls = nullptr;
  // What the parser takes for calls. After any mark it also takes a JSON object, or a list of them.
  std::array<const CallForm*, 4> read = {};
  std::array<std::string_view, 2> end_tokens;  // They end a reply, even if the model's files do not say so.
  bool tools_in_system_message = false;        // Its template looks for them there, as text.
  bool has_channels = false;  // Each part of a reply is a message with a header, as in Harmony.

  const ReasoningForm* reasoning = nullptr;  // Never null in what Of() gives.
  bool reasons = false;  // The template names those marks. If it names none, <think> is still read.
};

}  // namespace ballast
