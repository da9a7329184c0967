#pragma once

#include <string>
#include <vector>

#include "core/chat/call_id.h"
#include "core/tasks/requests.h"
#include "server/http/http_exchange.h"

namespace ballast {

// Writes one completion's reply, as one object or as events. Only the port's thread uses it.
class CompletionWriter {
 public:
  struct Form {
    std::string model;
    bool chat = false;
    bool stream = false;
    bool usage_event = false;
    bool logprobs = false;
    int64_t choices = 1;
    int64_t choices_per_prompt = 1;
  };

  explicit CompletionWriter(Form form);

  // If it is no stream, each choice has one piece. The piece and this must last until the text is taken.
  // A stream's last piece of a choice comes with the request's `timings` so far.
  void Add(int64_t index, const GeneratedPiece& piece, const std::optional<Timings>& timings,
           ReplyText& text);
  void Finish(const Timings& timings, ReplyText& text) const;

 private:
  struct Choice {
    bool begun = false;
    CallIds ids;
    int64_t characters = 0;
  };

  Json Message(const Choice& choice, const GeneratedPiece& piece) const;
  std::string Head() const;

  const Form form_;
  const std::string id_;
  const int64_t created_;
  std::vector<Choice> choices_;
  bool begun_ = false;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t completion_tokens_ = 0;
  int64_t reasoning_tokens_ = 0;
};

}  // namespace ballast
