#include <google/protobuf/json/json.h>

#include <utility>

#include "server/api/ballast/model_messages.h"
#include "server/api/page/page.h"

namespace ballast {
namespace {

using google::protobuf::Message;

// Only Protobuf's well-known types, such as Any, can fail to print, and ballast.v1 has none.
std::string PrintedAsJson(const Message& message) {
  std::string text;
  const absl::Status status =
      google::protobuf::json::MessageToJsonString(message, &text, {.unquote_int64_if_possible = true});
  return status.ok() ? text : "{}";
}

// Its lists may be long, so each of their items is printed only when the client is ready for it.
void PostMessage(std::shared_ptr<Message> reply, HttpExchange& exchange) {
  exchange.SendAs("application/json", "X-Content-Type-Options: nosniff\r\n");
  exchange.Post([reply = std::move(reply)](ReplyText& text) {
    const google::protobuf::Reflection* reflection = reply->GetReflection();
    std::vector<const google::protobuf::FieldDescriptor*> lists;
    reflection->ListFields(*reply, &lists);
    std::erase_if(lists, [](const auto* field) { return !field->is_repeated() || !field->message_type(); });
    const std::shared_ptr<Message> items(reply->New());
    reflection->SwapFields(reply.get(), items.get(), lists);

    std::string start = PrintedAsJson(*reply);
    start.pop_back();
    const char* separator = start == "{" ? "" : ",";
    text.Add(std::move(start));
    for (const auto* list : lists) {
      text.Add(Format("{}\"{}\":[", std::exchange(separator, ","), std::string_view(list->json_name())));
      text.AddList(reflection->FieldSize(*items, list), [reflection, items, list](int index) {
        return PrintedAsJson(reflection->GetRepeatedMessage(*items, list, index));
      });
      text.Add("]");
    }
    text.Add("}");
  });
}

HttpRoute MemoryRoute(const MemoryService& memory, bool with_history) {
  return {.get = [&memory, with_history](const HttpExchangePtr& exchange) {
    PostMessage(memory.Report(with_history), *exchange);
    exchange->Finish(std::nullopt);
  }};
}

auto ListingSender(const HttpExchangePtr& exchange) {
  return [exchange](const std::vector<ModelListing>& listings) {
    PostMessage(std::make_shared<v1::ListModelsResponse>(ListReplyOf(listings)), *exchange);
  };
}

// Its body names a model, and its reply is empty.
HttpRoute ModelRoute(Access access, std::function<void(const std::string&, const HttpExchangePtr&)> act) {
  auto post = [act = std::move(act)](const Field& body, std::string_view /*tensors*/,
                                     const HttpExchangePtr& exchange) {
    act(body["model"].String(), exchange);
  };
  return {.post = std::move(post), .access = access, .inference = false};
}

void DropDetails(const ModelDetails& /*details*/) {}

}  // namespace

// Each has the rights of its RPC: GetMemory, ListModels, ShowModel, LoadModel or EvictModel.
void AddPageRoutes(HttpRoutes& routes, Engine& engine, const MemoryService& memory) {
  std::map<std::string, HttpRoute> own;
  own["/page/memory"] = MemoryRoute(memory, false);
  own["/page/history"] = MemoryRoute(memory, true);
  own["/page/models"].get = [&engine](const HttpExchangePtr& exchange) {
    engine.List(false, exchange, ListingSender(exchange));
  };
  own["/page/layers"].get = [&engine](const HttpExchangePtr& exchange) {
    engine.ListOpen(exchange, ListingSender(exchange));
  };
  own["/page/open"] = ModelRoute(Access::kInference, [&engine](const auto& name, const auto& exchange) {
    engine.Show({name}, exchange, DropDetails);
  });
  own["/page/load"] = ModelRoute(Access::kAdmin, [&engine](const auto& name, const auto& exchange) {
    engine.Load(name, {}, {}, exchange, DropDetails);
  });
  own["/page/evict"] = ModelRoute(
      Access::kAdmin, [&engine](const auto& name, const auto& exchange) { engine.Evict(name, exchange); });

  routes.error_shapes["/page/"] = {};
  routes.match = [own = std::move(own), others = std::move(routes.match)](const RequestHead& head) {
    const auto found = own.find(head.path);
    if (found != own.end()) return found->second;
    return others ? others(head) : HttpRoute();
  };
}

}  // namespace ballast
