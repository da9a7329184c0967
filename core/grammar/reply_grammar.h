#pragma once

#include <memory_resource>
#include <optional>

#include "core/chat/chat_format.h"
#include "core/chat/constraint.h"
#include "core/grammar/grammar_source.h"
#include "core/memory/metered_resource.h"

namespace ballast {

// Whether a reply is held to anything: a constraint, a forced call or a strict tool.
bool NeedsGrammar(const Chat& chat, const std::optional<Constraint>& constraint,
                  std::pmr::memory_resource* heap);

// The grammar of a whole reply in the model's dialect, for a chat that needs one and that `format` has
// rendered. Reasoning is free. After it come:
//
//   with a forced tool   calls
//   with a constraint    calls, or an answer that meets it
//   otherwise            free text, in which whatever opens a call must go on as one
//
// All that the writing takes stays charged to `heap`. Throws kInvalidArgument for a constraint, or a
// strict tool's schema, that cannot be enforced.
GrammarSource ReplyGrammar(const ChatFormat& format, const Chat& chat,
                           const std::optional<Constraint>& constraint, bool single_call,
                           ReplyOpening opening, MeteredResource& heap);

}  // namespace ballast
