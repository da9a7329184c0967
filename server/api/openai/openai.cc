#include "server/api/openai/openai.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "core/base/arithmetic.h"
#include "core/base/base64.h"
#include "server/api/request_parameters.h"

namespace ballast {
namespace {

constexpr int64_t kValuesAtOnce = 96;  // A multiple of 3, so that base64 needs no padding between them.

Json ModelObject(const ModelListing& model) {
  const int64_t created = IdentifyFile(model.path).value_or(FileIdentity()).modified_ns / 1'000'000'000;
  return {{"id", model.name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "ballast"},
          // Anthropic's clients list models at the same path, and read these.
          {"type", "model"},
          {"display_name", model.name},
          {"created_at", Format("{:%FT%TZ}", std::chrono::sys_seconds(std::chrono::seconds(created)))}};
}

void ListOpenAiModels(Engine& engine, const std::string& name, const HttpExchangePtr& exchange) {
  engine.Index(exchange, [name, exchange](std::vector<ModelListing> models) {
    const auto named = std::ranges::find(models, name, &ModelListing::name);
    if (named != models.end() && named->state == ModelListing::State::kFailed)
      FailNoSuchModel("model {} cannot be served: {}", Quoted(name), named->problem);
    std::erase_if(models, [&](const ModelListing& model) {
      return model.state == ModelListing::State::kUnloaded || model.state == ModelListing::State::kFailed ||
             (!name.empty() && model.name != name);
    });
    if (!name.empty() && models.empty()) FailNoSuchModel("there is no model {}", Quoted(name));
    exchange->Post([one = !name.empty(), models = std::move(models)](ReplyText& text) {
      text.Add(one ? "" : R"({"object":"list","has_more":false,"data":[)");
      text.AddList(models.size(), [&models](size_t index) { return Dump(ModelObject(models[index])); });
      text.Add(one ? "" : "]}");
    });
  });
}

// The part of one embedding's object that has the values from `first` on, up to kValuesAtOnce of them.
std::string EmbeddingText(const Embeddings& result, int64_t row, int64_t first, bool base64) {
  const int64_t count = std::min(kValuesAtOnce, result.width - first);
  const std::span values = std::span(result.vectors).subspan(row * result.width + first, count);
  std::string text;
  if (first == 0) {
    text = Format(R"({}{{"object":"embedding","index":{},"embedding":{})", row == 0 ? "" : ",", row,
                  base64 ? '"' : '[');
  }
  if (base64) {
    text += EncodeBase64({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  } else {
    for (int64_t i = 0; i < count; ++i) text += Format("{}{}", first + i == 0 ? "" : ",", values[i]);
  }
  if (first + count == result.width) text += base64 ? "\"}" : "]}";
  return text;
}

void WriteEmbeddings(const Embeddings& result, const std::string& model, bool base64, const Timings& timings,
                     ReplyText& text) {
  text.Add(Unclosed({{"object", "list"},
                     {"model", model},
                     {"usage", InputUsage(result.tokens)},
                     {"timings", TimingsObject(timings)}}) +
           R"(,"data":[)");
  const int64_t each = CeilDiv(result.width, kValuesAtOnce);
  text.AddEach(result.count * each, [&result, each, base64](int64_t index) {
    return EmbeddingText(result, index / each, index % each * kValuesAtOnce, base64);
  });
  text.Add("]}");
}

void Embed(Engine& engine, const Field& body, const HttpExchangePtr& exchange) {
  const std::string model = body["model"].String();
  exchange->Enqueue(model);
  const std::string format = body["encoding_format"].StringOr("float");
  if (format != "float" && format != "base64")
    body["encoding_format"].Refuse("but it must be float or base64");
  EmbedRequest request = ReadEncoderInput(body, RequestKind::kEmbedding);
  engine.Embed(
      std::move(request), exchange, [exchange, model, base64 = format == "base64"](Embeddings result) {
        exchange->CountRows(result.count);
        exchange->Post([model, base64, timings = exchange->timings(), result = std::move(result)](
                           ReplyText& text) { WriteEmbeddings(result, model, base64, timings, text); });
      });
}

}  // namespace

Prompts::Prompts(const Field& field) {
  if (field.is_string()) {
    texts = {field.String()};
    return;
  }
  if (!field.is_array() || field.Size() == 0)
    field.Refuse("but it must be a text, token ids, or a list of either");
  if (field.json()[0].is_number()) {
    ids = {ReadTokenIds(field)};
    return;
  }
  CheckBatchSize(static_cast<int64_t>(field.Size()));
  for (size_t i = 0; i < field.Size(); ++i)
    field.json()[0].is_array() ? ids.push_back(ReadTokenIds(field.At(i)))
                               : texts.push_back(field.At(i).String());
}

EmbedRequest ReadEncoderInput(const Field& body, RequestKind kind) {
  Prompts input(body["input"]);
  EmbedRequest request{.model = {body["model"].String()}, .texts = std::move(input.texts)};
  ReadEncodingParameters(body, kind, request);
  // Clients of this API may tokenize for OpenAI's models, whatever model they name.
  request.doubt_ids = request.add_special_tokens;
  for (const std::vector<int32_t>& ids : input.ids) {
    request.ids.insert(request.ids.end(), ids.begin(), ids.end());
    request.lengths.push_back(std::ssize(ids));
  }
  return request;
}

Json InputUsage(int64_t tokens) { return {{"prompt_tokens", tokens}, {"total_tokens", tokens}}; }

std::string NewReplyId(std::string_view prefix) {
  std::random_device random;
  return Format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

std::string Unclosed(const Json& object) {
  std::string text = Dump(object);
  text.pop_back();
  return text;
}

void AddOpenAiRoutes(HttpRoutes& routes, Engine& engine) {
  routes.gets["/v1/models"] = std::bind_front(ListOpenAiModels, std::ref(engine));
  routes.posts["/v1/chat/completions"] = std::bind_front(CompleteChat, std::ref(engine));
  routes.posts["/v1/completions"] = std::bind_front(CompleteText, std::ref(engine));
  routes.posts["/v1/embeddings"] = std::bind_front(Embed, std::ref(engine));
  AddScoringRoutes(routes, engine);
}

}  // namespace ballast
