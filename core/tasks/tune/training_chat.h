#pragma once

#include <memory_resource>
#include <optional>
#include <string>
#include <string_view>

#include "core/chat/chat_format.h"
#include "core/memory/metered_resource.h"

namespace ballast {

// A line of training data that has `messages`, read and rendered as a request's chat is. It finds the
// assistant's replies in that text. Everything here throws kInvalidArgument.
class TrainingChat {
 public:
  // A reply's bytes in the text.
  struct Reply {
    size_t begin = 0;
    size_t end = 0;
    bool before_end_token = false;  // The token after it is the reply's too.
  };

  // `line` is a JSON object. The other two outlive it.
  TrainingChat(std::string_view line, const ChatFormat& format, MeteredResource& heap);

  std::string_view text() const { return text_; }
  size_t messages() const { return chat_.messages.size(); }
  // The first message is none, since no prompt leads to it.
  bool IsReply(size_t index) const { return index > 0 && chat_.messages[index].role == "assistant"; }
  // What the template adds for that message, after what it would give the model to begin one.
  Reply FindReply(size_t index) const;

 private:
  // Where a message of `chat` is in its rendered `text`: at the end of its first call's name, or else of its
  // content. Nothing if the template leaves that out.
  std::optional<size_t> PlaceOf(size_t index, Chat chat, std::string_view text) const;
  // Where renderings are compared from, to find the reply in that message.
  size_t AnchorFor(size_t index, const Chat& chat, std::string_view text) const;
  // The first `count` messages as they are rendered, from the anchor for the reply in message `index`.
  std::pmr::string RenderFromAnchor(size_t index, size_t count, bool add_generation_prompt) const;
  std::string_view AfterReasoning(std::string_view reply) const;

  const ChatFormat& format_;
  MeteredResource& heap_;
  const Chat chat_;
  const std::pmr::string text_;
};

}  // namespace ballast
