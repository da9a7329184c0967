#include <algorithm>
#include <cmath>

#include "core/base/utf8.h"
#include "core/engine/jobs.h"
#include "core/plan/footprint.h"

namespace ballast {
namespace {

// The sequences of a request, one after another.
struct Sequences {
  explicit Sequences(MemoryManager& memory) : heap(memory.Reserve(Purpose::kRequests, Tenure::kRequest, 0)) {}

  int64_t count() const { return std::ssize(starts) - 1; }
  int64_t LengthOf(int64_t index) const { return starts[index + 1] - starts[index]; }

  MeteredResource heap;
  TokenIds ids{&heap};
  TokenIds types{&heap};
  std::pmr::vector<uint8_t> attended{&heap};
  std::pmr::vector<int64_t> starts{1, 0, &heap};
};

void ReadTexts(const EmbedRequest& request, const Model& model, Sequences& out) {
  const Tokenizer& tokenizer = TokenizerOf(model);
  if (!request.text_pairs.empty() && request.text_pairs.size() != request.texts.size()) {
    FailArgument("there are {} texts but {} text pairs", request.texts.size(), request.text_pairs.size());
  }
  const auto prepared = [&](std::string_view text, std::pmr::string& storage) {
    if (!model.pooling().lowercase || ValidUtf8Prefix(text) != text.size()) return text;
    AppendLowercase(text, storage);
    return std::string_view(storage);
  };
  for (size_t i = 0; i < request.texts.size(); ++i) {
    std::pmr::string first(&out.heap);
    std::pmr::string second(&out.heap);
    std::optional<std::string_view> pair;
    if (!request.text_pairs.empty()) pair = prepared(request.text_pairs[i], second);
    const Encoding encoding = tokenizer.EncodeTruncated(prepared(request.texts[i], first), pair,
                                                        model.pooling().longest_text, &out.heap);
    out.ids.insert(out.ids.end(), encoding.ids.begin(), encoding.ids.end());
    out.types.insert(out.types.end(), encoding.types.begin(), encoding.types.end());
    out.starts.push_back(std::ssize(out.ids));
  }
  out.attended.assign(out.ids.size(), 1);
}

void ReadIds(const EmbedRequest& request, Sequences& out) {
  for (const int64_t length : request.lengths) out.starts.push_back(out.starts.back() + length);
  const auto fits = [&](const std::vector<int32_t>& list) {
    return list.empty() || list.size() == request.ids.size();
  };
  if (out.starts.back() != std::ssize(request.ids) || !fits(request.attention_mask) ||
      !fits(request.token_types)) {
    FailArgument("the attention mask and the token types must have the shape of the ids");
  }
  CheckIds(request.attention_mask, 2, "attention mask value", "its range");
  out.ids.assign(request.ids.begin(), request.ids.end());
  out.types.assign(request.token_types.begin(), request.token_types.end());
  out.types.resize(out.ids.size(), 0);
  out.attended.assign(request.attention_mask.begin(), request.attention_mask.end());
  out.attended.resize(out.ids.size(), 1);
}

std::unique_ptr<Sequences> ReadSequences(const EmbedRequest& request, const Model& model,
                                         MemoryManager& memory) {
  auto sequences = std::make_unique<Sequences>(memory);
  if (!request.texts.empty() && !request.lengths.empty()) FailArgument("give texts or token ids, not both");
  if (request.texts.empty() && !request.text_pairs.empty()) FailArgument("text pairs need texts");
  CheckBatchSize(std::ssize(request.texts) + std::ssize(request.lengths));
  if (request.texts.empty()) {
    ReadIds(request, *sequences);
  } else {
    ReadTexts(request, model, *sequences);
  }
  if (sequences->count() == 0) FailArgument("there is nothing to embed");
  CheckIds(sequences->ids, model.plan().vocabulary, "token id", "the vocabulary");
  CheckIds(sequences->types, model.plan().token_types, "token type", "the model's types");
  for (int64_t i = 0; i < sequences->count(); ++i) {
    const int64_t length = sequences->LengthOf(i);
    if (length > model.context()) {
      FailArgument("sequence {} has {} tokens, which is longer than the context of model {}, which is {}", i,
                   length, Quoted(model.name()), model.context());
    }
    if (std::ranges::count(std::span(sequences->attended).subspan(sequences->starts[i], length), 1) == 0) {
      FailArgument("sequence {} has no token to attend to", i);
    }
  }
  return sequences;
}

class EmbedJob final : public Job {
 public:
  EmbedJob(const JobServices& services, EmbedRequest request, Caller& caller,
           std::function<void(Embeddings)> send)
      : services_(services), request_(std::move(request)), caller_(caller), send_(std::move(send)) {}

  ~EmbedJob() override {
    if (model_) model_->weights().paged().Rest();
  }

  bool Start(bool its_turn) override {
    Lease model = AcquireVersion(services_.registry, request_.model);
    if (model->plan().generates())
      FailArgument("model {} is a generator: it does not embed", Quoted(model->name()));
    std::unique_ptr<Sequences> sequences = ReadSequences(request_, *model, services_.memory);
    Embeddings result{.version = model->folder().version,
                      .count = sequences->count(),
                      .width = std::ssize(model->pooling().modes) * model->plan().hidden,
                      .tokens = std::ssize(sequences->ids),
                      .hidden = model->plan().hidden};
    for (int64_t i = 0; i < result.count; ++i)
      result.longest = std::max(result.longest, sequences->LengthOf(i));
    const int64_t padded = result.count * result.longest;
    const int64_t states = request_.want_hidden_states ? SaturatingMul(padded, result.hidden) : 0;
    const int64_t ids = request_.want_ids ? padded : 0;

    const int64_t reply = kReplyCopies * 4 * (result.count * result.width + states + 2 * ids);
    const int64_t work =
        services_.executor.BytesFor(*model, std::min(result.tokens, std::max(result.longest, kStepTokens)));
    const int64_t room = services_.registry.RoomFor(*model) - sequences->heap.bytes();
    if (work + reply > room) {
      services_.memory.Refuse(false,
                              Format("embedding {} sequences of up to {} tokens on model {}", result.count,
                                     result.longest, Quoted(model->name())),
                              work + reply, room, "send fewer at once, or ");
    }
    if (!its_turn) return false;
    Commitment commitment = services_.memory.Commit(Tenure::kRequest, work);
    reply_ =
        std::make_shared<Reservation>(services_.memory.Reserve(Purpose::kRequests, Tenure::kRequest, reply));
    caller_.HoldReply(reply_);
    work_ = std::move(commitment);
    model_ = std::move(model);
    sequences_ = std::move(sequences);
    result_ = std::move(result);
    result_.vectors.resize(result_.count * result_.width);
    result_.hidden_states.resize(states);
    result_.ids.resize(ids, -1);
    return true;
  }

  // Takes whole sequences, up to a step's tokens.
  Progress Step() override {
    const Sequences& all = *sequences_;
    const int64_t first = next_;
    const int64_t begin = all.starts[first];
    Batch batch;
    do {
      const int64_t length = all.LengthOf(next_);
      batch.segments.push_back({.first_row = all.starts[next_] - begin,
                                .count = length,
                                .attended = std::span(all.attended).subspan(all.starts[next_], length)});
      for (int32_t position = 0; position < length; ++position) batch.positions.push_back(position);
      ++next_;
    } while (next_ < all.count() && all.starts[next_ + 1] - begin <= kStepTokens);
    batch.ids.assign(all.ids.begin() + begin, all.ids.begin() + all.starts[next_]);
    batch.types.assign(all.types.begin() + begin, all.types.begin() + all.starts[next_]);

    const bool more = next_ < all.count();
    services_.executor.Run(*model_, batch, more, [&](const Rows& states) {
      for (int64_t i = first; i < next_; ++i) Collect(i, batch, batch.segments[i - first], states);
    });
    if (more) return Progress::kMore;
    send_(std::move(result_));
    return Progress::kDone;
  }

 private:
  void Collect(int64_t index, const Batch& batch, const Segment& segment, const Rows& states) {
    const float* own = states[segment.first_row];
    const std::span embedding = std::span(result_.vectors).subspan(index * result_.width, result_.width);
    model_->pooling().Apply(own, states.width, segment.attended, embedding.data());
    if (!std::ranges::all_of(embedding, [](float value) { return std::isfinite(value); })) {
      FailFile("the model's embedding is not made of numbers: its weights are damaged");
    }
    const int64_t row = index * result_.longest;
    if (request_.want_hidden_states) {
      std::copy_n(own, segment.count * states.width, &result_.hidden_states[row * states.width]);
    }
    if (request_.want_ids) std::copy_n(&batch.ids[segment.first_row], segment.count, &result_.ids[row]);
  }

  JobServices services_;
  EmbedRequest request_;
  Caller& caller_;
  std::function<void(Embeddings)> send_;

  Lease model_;
  Commitment work_;
  std::shared_ptr<Reservation> reply_;
  std::unique_ptr<Sequences> sequences_;
  Embeddings result_;
  int64_t next_ = 0;
};

}  // namespace

std::unique_ptr<Job> MakeEmbedJob(const JobServices& services, EmbedRequest request, Caller& caller,
                                  std::function<void(Embeddings)> send) {
  return std::make_unique<EmbedJob>(services, std::move(request), caller, std::move(send));
}

}  // namespace ballast
