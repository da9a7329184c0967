#include <algorithm>
#include <ctime>

#include "server/api/openai/openai.h"
#include "server/api/request_parameters.h"
#include "server/api/scores.h"

namespace ballast {
namespace {

// Cohere's second version always scores from 0 to 1, and reports usage in its own way.
enum class RerankVersion : uint8_t { kFirst, kSecond };

Json CohereError(const Error& error) { return {{"message", ErrorMessage(error)}}; }

EmbedRequest ReadRerank(const Field& body) {
  EmbedRequest request{.model = {body["model"].String()},
                       .scores = EmbedRequest::Scores::kOfRelevance,
                       .query = body["query"].String(),
                       .longest_document = body["max_tokens_per_doc"].Integer()};
  ReadEncodingParameters(body, RequestKind::kRerank, request);
  if (request.longest_document.value_or(1) < 1) body["max_tokens_per_doc"].Refuse("but it must be 1 or more");
  // Whoever sends it expects documents to be cut, and Cohere's clients send more than most models take.
  if (request.longest_document && !request.truncate) request.truncate = true;
  const Field documents = Synonym(body, {"documents", "texts"});
  if (documents.Size() == 0) documents.Refuse("but it must be a list of texts");
  CheckBatchSize(static_cast<int64_t>(documents.Size()));
  for (size_t i = 0; i < documents.Size(); ++i)
    request.texts.push_back(
        (documents.At(i).is_object() ? documents.At(i)["text"] : documents.At(i)).String());
  return request;
}

Json RerankHead(RerankVersion version, const std::string& model, int64_t tokens) {
  if (version == RerankVersion::kFirst) return {{"model", model}, {"usage", InputUsage(tokens)}};
  return {{"id", NewReplyId("rerank-")},
          {"meta", {{"api_version", {{"version", "2"}}}, {"tokens", {{"input_tokens", tokens}}}}}};
}

void Rerank(Engine& engine, RerankVersion version, const Field& body, const HttpExchangePtr& exchange) {
  const std::string model = body["model"].String();
  exchange->Enqueue(model);
  const Field top = Synonym(body, {"top_n", "top_k"});
  const std::optional<int64_t> most = top.Integer();
  if (most.value_or(1) < 1) top.Refuse("but it must be 1 or more");
  std::optional<bool> raw = ReadRawScores(body);
  if (version == RerankVersion::kSecond) raw = raw.value_or(false);
  EmbedRequest request = ReadRerank(body);

  // The texts outlast the body's allowance, until they have been written.
  struct Echo {
    Reservation charge;
    std::vector<std::string> texts;
  };
  const auto echo = std::make_shared<Echo>();
  if (Synonym(body, {"return_documents", "return_text"}).BoolOr(false))
    *echo = {engine.memory().Reserve(Purpose::kRequests, Lifetime::kModel, exchange->body_cost().parsing),
             request.texts};
  engine.Embed(std::move(request), exchange, [exchange, version, model, most, raw, echo](Embeddings result) {
    exchange->CountRows(result.count);
    ChooseRelevance(raw, result);
    exchange->Post([version, model, most, echo, timings = exchange->timings(),
                    result = std::move(result)](ReplyText& text) {
      Json head = RerankHead(version, model, result.tokens);
      head["timings"] = TimingsObject(timings);
      text.Add(Unclosed(head) + R"(,"results":[)");
      const std::vector<int64_t> ranking = Ranking(result.scores, most);
      text.AddList(ranking.size(), [&result, &echo, ranking](size_t rank) {
        const int64_t index = ranking[rank];
        Json entry = {{"index", index}, {"relevance_score", result.scores[index]}};
        if (!echo->texts.empty()) entry["document"] = {{"text", echo->texts[index]}};
        return Dump(entry);
      });
      text.Add("]}");
    });
  });
}

// One score, and what comes before or after it if it is the first or the last of its text's.
std::string ScoreText(const Embeddings& result, int64_t at) {
  const int64_t labels = std::ssize(result.labels);
  std::string score = Format("{}{}", result.scores[at], (at + 1) % labels == 0 ? "]}" : "");
  if (at % labels != 0) return score;
  const std::span logits = std::span(result.logits).subspan(at, labels);
  const std::string& label = result.labels[std::ranges::max_element(logits) - logits.begin()];
  return Unclosed({{"index", at / labels}, {"label", label}, {"num_classes", labels}}) + R"(,"probs":[)" +
         score;
}

void WriteClasses(const Embeddings& result, const std::string& model, const Timings& timings,
                  ReplyText& text) {
  text.Add(Unclosed({{"id", NewReplyId("classify-")},
                     {"object", "list"},
                     {"created", std::time(nullptr)},
                     {"model", model},
                     {"usage", InputUsage(result.tokens)},
                     {"timings", TimingsObject(timings)}}) +
           R"(,"labels":[)");
  text.AddList(result.labels.size(), [&result](size_t index) { return Dump(result.labels[index]); });
  text.Add(R"(],"data":[)");
  text.AddList(result.scores.size(), [&result](int64_t at) { return ScoreText(result, at); });
  text.Add("]}");
}

void Classify(Engine& engine, const Field& body, const HttpExchangePtr& exchange) {
  const std::string model = body["model"].String();
  exchange->Enqueue(model);
  const bool raw = ReadRawScores(body).value_or(false);
  EmbedRequest request = ReadEncoderInput(body, RequestKind::kClassification);
  request.scores = EmbedRequest::Scores::kOfLabels;
  engine.Embed(std::move(request), exchange, [exchange, model, raw](Embeddings result) {
    exchange->CountRows(result.count);
    if (raw) result.scores = result.logits;
    exchange->Post([model, timings = exchange->timings(), result = std::move(result)](ReplyText& text) {
      WriteClasses(result, model, timings, text);
    });
  });
}

}  // namespace

void AddScoringRoutes(HttpRoutes& routes, Engine& engine) {
  routes.posts["/v1/classify"] = std::bind_front(Classify, std::ref(engine));
  routes.posts["/v1/rerank"] = std::bind_front(Rerank, std::ref(engine), RerankVersion::kFirst);
  routes.posts["/v2/rerank"] = std::bind_front(Rerank, std::ref(engine), RerankVersion::kSecond);
  routes.error_shapes["/v2/rerank"] = {.object = CohereError};
}

}  // namespace ballast
