#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/http/http_services.h"

namespace ballast {

// What a request's head says of its body.
struct BodyForm {
  // Throws kInvalidArgument for one that the route does not take.
  static BodyForm Of(const RequestHead& head, const HttpRoute& route);

  std::optional<int64_t> length;      // Nothing if it comes in chunks.
  std::optional<size_t> json_length;  // If tensors follow the JSON.
  bool compressed = false;
};

// A request's JSON, from the wire to its handler. It waits for the memory of each stage before that begins,
// and in the end keeps only what the engine's request takes.
//
// One thread has it at a time: the port's until Translate(), and then a worker's. While it waits for memory
// it is nobody's, and the thread that makes room passes it on.
class RequestBody : public std::enable_shared_from_this<RequestBody> {
 public:
  // Throws kResourceExhausted if its length is past the limit.
  RequestBody(const HttpPort& port, BodyForm form, HttpRoute route, HttpExchangePtr exchange,
              std::function<void()> wake_connection);

  // Whether that many more bytes may be added to the text. If not, the connection is woken to ask again.
  // Throws if they never may.
  bool HasRoom(size_t bytes);
  std::string& text() { return text_; }
  // Throws kResourceExhausted if the text is past the limit, or took far more than that on the wire.
  void CheckSize(int64_t wire_bytes) const;
  // Call it when the text is whole. It sees that the exchange gets finished.
  void Translate();

 private:
  using Stage = void (RequestBody::*)();

  [[noreturn]] void RefuseSize() const;
  std::string_view json() const {
    return std::string_view(text_).substr(0, form_.json_length.value_or(text_.size()));
  }
  // What the text takes while it waits.
  int64_t TextBytes() const;
  // Raises what it holds to `bytes`. True if it has them now. Else it keeps only `kept` while it waits, and
  // `resume` is called when that is over.
  bool Acquire(int64_t bytes, int64_t kept, std::function<void()> resume);
  void RequireAcquired() const;

  // Has the stage run on the worker.
  void Schedule(Stage stage);
  // The same, once it holds that much.
  void Proceed(Stage stage, int64_t bytes, int64_t kept, std::string_view because);
  void MeasureCompressed();
  void Unpack();
  void Measure();
  void Parse();
  void RunSequel();

  Admission& admission_;
  const int64_t limit_;
  const BodyForm form_;
  const HttpRoute route_;
  const HttpExchangePtr exchange_;
  const std::function<void()> wake_connection_;
  const std::weak_ptr<Worker> small_bodies_;
  const std::weak_ptr<Worker> large_bodies_;

  std::atomic<bool> waiting_ = false;
  int64_t wanted_ = 0;
  const std::shared_ptr<Grants> memory_ = std::make_shared<Grants>();
  Grants growing_;
  size_t room_ = 0;  // For the text, once it has what it wants.
  bool large_ = false;
  int64_t unpacked_size_ = 0;
  JsonCost cost_;
  std::string text_;
  HttpExchange::Sequel sequel_;
};

}  // namespace ballast
