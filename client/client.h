#pragma once

#include <ballast/v1/ballast.pb.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/base/error.h"

namespace ballast {

inline constexpr std::string_view kDefaultServer = "127.0.0.1:8001";

struct ClientOptions {
  std::optional<std::chrono::milliseconds> timeout;  // For each call.
  std::string key;                                   // A bearer key, if the daemon has any.
  bool tls = false;
  std::string root_certificates;  // In PEM, for TLS. If empty, the system's.
};

// A connection to ballastd. Calls block, and throw Error with the daemon's code and message. Thread-safe.
//
//   ballast::Client client("127.0.0.1:8001");
//   ballast::v1::GenerateRequest request;
//   request.set_model("openai-community/gpt2");
//   request.set_text("A ship's ballast");
//   std::cout << client.Generate(request).text();
class Client {
 public:
  // Takes each reply as it comes, and returns false to stop the generation.
  using PieceHandler = std::function<bool(const v1::GenerateResponse&)>;

  // Connects on first use. `timeout` is for each call.
  explicit Client(const std::string& server, std::optional<std::chrono::milliseconds> timeout = std::nullopt);
  Client(const std::string& server, const ClientOptions& options);
  ~Client();

  // Returns the replies joined into one.
  v1::GenerateResponse Generate(const v1::GenerateRequest& request,
                                const PieceHandler& on_piece = nullptr) const;
  // The same, but it also stops, even while it waits, once `stopped` is true. That is asked on another
  // thread.
  v1::GenerateResponse Generate(const v1::GenerateRequest& request, const PieceHandler& on_piece,
                                const std::function<bool()>& stopped) const;
  v1::EmbedResponse Embed(const v1::EmbedRequest& request) const;
  v1::RerankResponse Rerank(const v1::RerankRequest& request) const;
  v1::ClassifyResponse Classify(const v1::ClassifyRequest& request) const;
  v1::ClassifyTokensResponse ClassifyTokens(const v1::ClassifyTokensRequest& request) const;
  v1::AnswerResponse Answer(const v1::AnswerRequest& request) const;

  v1::InferResponse Infer(const v1::InferRequest& request) const;

  v1::EstimateResponse Estimate(const v1::EstimateRequest& request) const;
  v1::VerifyModelResponse Verify(const v1::VerifyModelRequest& request) const;
  void UploadTuningData(const v1::UploadTuningDataRequest& request) const;
  // Returns the last progress. Once `stopped` is true, which is asked on another thread, it cancels the job.
  v1::TuneProgress Tune(const v1::TuneRequest& request,
                        const std::function<void(const v1::TuneProgress&)>& on_progress = nullptr,
                        const std::function<bool()>& stopped = nullptr) const;

  v1::ListModelsResponse List(bool with_layers = false) const;
  // List(), with the sizes of their files, and with those that cannot be served marked as failed.
  v1::ListModelsResponse Inspect() const;
  v1::ShowModelResponse Show(const std::string& model) const;
  v1::LoadModelResponse Load(const v1::LoadModelRequest& request) const;
  void Unload(const std::string& model) const;
  void Evict(const std::string& model) const;

  // Of one model, or of all if that is empty.
  v1::ListConversationsResponse ListConversations(const std::string& model = "") const;
  void DeleteConversation(const std::string& model, const std::string& id) const;

  v1::GetMemoryResponse Memory(bool with_history = false) const;
  // Hands over a report at each interval, until `on_report` returns false.
  void WatchMemory(std::chrono::milliseconds interval,
                   const std::function<bool(const v1::GetMemoryResponse&)>& on_report) const;
  void ResetCounters() const;
  v1::TrimResponse Trim(bool aggressive) const;
  void SetBudget(int64_t bytes, const std::string& device = "cpu") const;
  // Nothing to follow the budget, and 0 for never.
  void SetGcThreshold(std::optional<int64_t> bytes) const;

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace ballast
