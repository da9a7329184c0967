#include <ballast/v1/ballast.pb.h>

#include <array>
#include <utility>

#include "server/api/ballast/engine_methods.h"
#include "server/api/ballast/request_reports.h"
#include "server/api/ballast/services.h"

namespace ballast {
namespace {

template <typename Request>
SpanRequest BeginSpanRequest(const Request& in, Exchange& exchange) {
  exchange.Enqueue(in.model());
  return {.model = {in.model()},
          .window = If(in.has_max_seq_len(), in.max_seq_len()),
          .stride = If(in.has_stride(), in.stride())};
}

template <typename Response>
void FindSpans(Engine& engine, SpanRequest request, const ExchangePtr& exchange) {
  engine.FindSpans(std::move(request), exchange, [exchange](const FoundSpans& found) {
    exchange->CountRows(std::ssize(found.of_texts));
    Response reply;
    *reply.mutable_timings() = TimingsMessage(exchange->timings());
    reply.set_prompt_tokens(found.tokens);
    for (const std::vector<Span>& spans : found.of_texts) {
      v1::Spans& result = *reply.add_results();
      for (const Span& span : spans) {
        v1::Span& out = *result.add_spans();
        out.set_label(span.label);
        out.set_score(span.score);
        out.set_text(span.text);
        out.set_start(span.start);
        out.set_end(span.end);
        out.set_start_byte(span.start_byte);
        out.set_end_byte(span.end_byte);
      }
    }
    exchange->Send(reply);
  });
}

SpanLabelling::Aggregation ReadAggregation(v1::AggregationStrategy strategy) {
  using enum SpanLabelling::Aggregation;
  constexpr std::array kByNumber = {kSimple, kNone, kSimple, kFirst, kAverage, kMax};
  if (!v1::AggregationStrategy_IsValid(strategy))
    FailArgument("aggregation_strategy is {}, which is not one of its values", static_cast<int>(strategy));
  return kByNumber[strategy];
}

void ClassifyTokens(Engine& engine, v1::ClassifyTokensRequest& in, const ExchangePtr& exchange) {
  SpanRequest request = BeginSpanRequest(in, *exchange);
  request.texts = Taken(in.mutable_texts());
  SpanLabelling labelling{.aggregation = ReadAggregation(in.aggregation_strategy())};
  if (in.has_ignore_labels()) labelling.ignored = Taken(in.mutable_ignore_labels()->mutable_labels());
  request.task = std::move(labelling);
  FindSpans<v1::ClassifyTokensResponse>(engine, std::move(request), exchange);
}

void Answer(Engine& engine, v1::AnswerRequest& in, const ExchangePtr& exchange) {
  SpanRequest request = BeginSpanRequest(in, *exchange);
  CheckBatchSize(in.questions_size(), "questions");
  QuestionAnswering answering{.allow_impossible = in.handle_impossible_answer()};
  if (in.has_top_k()) answering.top_k = in.top_k();
  if (in.has_max_answer_len()) answering.longest_answer = in.max_answer_len();
  if (in.has_align_to_words()) answering.whole_words = in.align_to_words();
  for (v1::Question& question : *in.mutable_questions()) {
    answering.questions.push_back(std::move(*question.mutable_question()));
    request.texts.push_back(std::move(*question.mutable_context()));
  }
  request.task = std::move(answering);
  FindSpans<v1::AnswerResponse>(engine, std::move(request), exchange);
}

}  // namespace

void AddSpanService(MethodTable& methods, Engine& engine) {
  AddEngineMethod(methods, engine, "ClassifyTokens", kInference, ClassifyTokens);
  AddEngineMethod(methods, engine, "Answer", kInference, Answer);
}

}  // namespace ballast
