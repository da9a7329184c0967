#include "server/api/agents/agents.h"

#include "server/api/agents/messages_request.h"
#include "server/api/agents/messages_writer.h"
#include "server/api/agents/responses_request.h"
#include "server/api/agents/responses_writer.h"

namespace ballast {
namespace {

void SubmitChat(Engine& engine, GenerateRequest request, std::shared_ptr<ItemWriter> writer,
                const HttpExchangePtr& exchange) {
  engine.Generate(std::move(request), exchange, [exchange, writer = std::move(writer)](GeneratedPiece piece) {
    exchange->CountTokens(piece);
    exchange->Post([writer, timings = exchange->timings(), piece = std::move(piece)](
                       ReplyText& text) mutable { writer->Add(piece, timings, text); });
  });
}

void CreateResponse(Engine& engine, const Field& body, const HttpExchangePtr& exchange) {
  exchange->Enqueue(body["model"].String());
  ResponseEcho echo;
  GenerateRequest request = ReadResponsesRequest(body, echo);
  const int64_t bytes = exchange->body_cost().kept + echo.bytes();
  const auto writer =
      std::make_shared<ResponsesWriter>(request.stream, std::move(echo), exchange->body_memory());
  if (request.stream)
    exchange->SendEvents([writer](const Error& error, ReplyText& text) { writer->Fail(error, text); });
  exchange->Defer({bytes, "has such long instructions and tools",
                   [&engine, request = std::move(request), writer, exchange]() mutable {
                     SubmitChat(engine, std::move(request), writer, exchange);
                   }});
}

void CreateMessage(Engine& engine, const Field& body, const HttpExchangePtr& exchange) {
  exchange->Enqueue(body["model"].String());
  GenerateRequest request = ReadMessagesRequest(body);
  auto writer = std::make_shared<MessagesWriter>(request);
  if (request.stream) exchange->SendEvents(MessagesWriter::Fail);
  SubmitChat(engine, std::move(request), std::move(writer), exchange);
}

// A generation of no tokens prepares its prompt, and takes no step.
void CountMessageTokens(Engine& engine, const Field& body, const HttpExchangePtr& exchange) {
  exchange->Enqueue(body["model"].String());
  GenerateRequest whole = ReadMessagesRequest(body);
  engine.Generate({.model = whole.model, .chat = std::move(whole.chat), .max_tokens = 0}, exchange,
                  [exchange](const GeneratedPiece& piece) {
                    exchange->Post([tokens = piece.prompt_tokens](ReplyText& text) {
                      text.Add(Dump({{"input_tokens", tokens}}));
                    });
                  });
}

}  // namespace

void AddAgentRoutes(HttpRoutes& routes, Engine& engine) {
  routes.posts["/v1/responses"] = std::bind_front(CreateResponse, std::ref(engine));
  routes.posts["/v1/messages"] = std::bind_front(CreateMessage, std::ref(engine));
  routes.posts["/v1/messages/count_tokens"] = std::bind_front(CountMessageTokens, std::ref(engine));
  routes.error_shapes["/v1/messages"] = {AnthropicStatusOf, AnthropicErrorObject};
  for (const char* start : {"/v1/responses/", "/v1/conversations"}) routes.absent[start] = kNothingIsStored;
}

}  // namespace ballast
