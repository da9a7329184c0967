#pragma once

#include "core/engine/engine.h"
#include "server/api/refused_parameters.h"
#include "server/http/http_exchange.h"

namespace ballast {

// These only translate. The engine must outlive the routes' use.
void AddOpenAiRoutes(HttpRoutes& routes, Engine& engine);
// Those of them that rank and classify.
void AddScoringRoutes(HttpRoutes& routes, Engine& engine);

void CompleteChat(Engine& engine, const Field& body, const HttpExchangePtr& exchange);
void CompleteText(Engine& engine, const Field& body, const HttpExchangePtr& exchange);

// A prompt or an input: a text, token ids, or a list of either.
struct Prompts {
  Prompts() = default;
  explicit Prompts(const Field& field);

  size_t size() const { return texts.size() + ids.size(); }

  std::vector<std::string> texts;
  std::vector<std::vector<int32_t>> ids;
};

// The model, the `input` and the parameters of a request to embed or classify.
EmbedRequest ReadEncoderInput(const Field& body, RequestKind kind);
// The `usage` of a reply that has generated nothing.
Json InputUsage(int64_t tokens);

// A random id that begins with `prefix`.
std::string NewReplyId(std::string_view prefix);
// The object's text without its closing brace, so that more members can follow.
std::string Unclosed(const Json& object);

}  // namespace ballast
