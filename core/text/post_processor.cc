#include "core/text/post_processor.h"

#include <algorithm>
#include <array>

#include "core/text/pipeline_steps.h"

namespace ballast {
namespace {

// Reads ["[CLS]", 101].
TokenId ReadNamedId(const JsonValue& pair) {
  const std::vector<JsonValue> items = pair.Items();
  if (items.size() != 2) pair.Refuse("but a token and its id are expected");
  return static_cast<TokenId>(items[1].Int(0, kLargestTokenId));
}

}  // namespace

std::vector<PostProcessor::Slot> PostProcessor::ReadTemplate(const JsonValue& slots,
                                                             const JsonValue& specials) {
  constexpr size_t kMostSlots = 256;
  std::vector<Slot> result;
  for (const JsonValue& slot : slots.Items()) {
    const bool text = slot["Sequence"].present();
    const JsonValue item = slot[text ? "Sequence" : "SpecialToken"];
    const auto type = static_cast<int32_t>(item["type_id"].IntOr(0, 0, kLargestTokenId));
    if (text) {
      result.push_back({item["id"].String() == "A" ? kFirstText : kSecondText, type});
    } else {
      for (const JsonValue& id : specials[item["id"].String()]["ids"].Items()) {
        result.push_back({static_cast<TokenId>(id.Int(0, kLargestTokenId)), type});
      }
    }
    if (result.size() > kMostSlots) slots.Refuse("which is too long");
  }
  return result;
}

PostProcessor::PostProcessor(const JsonValue& stage) {
  constexpr std::array<std::string_view, 4> kTypes = {"ByteLevel", "TemplateProcessing", "BertProcessing",
                                                      "RobertaProcessing"};
  bool templated = false;
  for (const JsonValue& step : PipelineSteps(stage, "processors")) {
    const std::string_view type = kTypes[step["type"].OneOf(kTypes)];
    if ((type == "ByteLevel" || type == "RobertaProcessing") && step["trim_offsets"].BoolOr(true)) {
      trims_offsets_ = true;
      keeps_first_space_ = step["add_prefix_space"].BoolOr(true);
    }
    if (type == "ByteLevel") continue;
    if (std::exchange(templated, true)) step.Refuse("but only one step may add special tokens");
    if (type == "TemplateProcessing") {
      single_ = ReadTemplate(step["single"], step["special_tokens"]);
      pair_ = ReadTemplate(step["pair"], step["special_tokens"]);
    } else {
      const TokenId cls = ReadNamedId(step["cls"]);
      const TokenId sep = ReadNamedId(step["sep"]);
      single_ = {{cls, 0}, {kFirstText, 0}, {sep, 0}};
      pair_ = {{cls, 0}, {kFirstText, 0}, {sep, 0}, {kSecondText, 1}, {sep, 1}};
      if (type == "RobertaProcessing")
        pair_ = {{cls, 0}, {kFirstText, 0}, {sep, 0}, {sep, 0}, {kSecondText, 0}, {sep, 0}};
    }
  }
}

int64_t PostProcessor::SpecialCount(bool pair) const {
  return std::ranges::count_if(pair ? pair_ : single_, [](const Slot& slot) { return slot.id >= 0; });
}

int64_t PostProcessor::StartOfSingle() const {
  return std::ranges::find(single_, kFirstText, &Slot::id) - single_.begin();
}

int64_t PostProcessor::StartOfSecond(int64_t first_size) const {
  int64_t start = 0;
  for (const Slot& slot : pair_) {
    if (slot.id == kSecondText) break;
    start += slot.id == kFirstText ? first_size : 1;
  }
  return start;
}

EncodedText PostProcessor::Apply(const TokenIds& first, const TokenIds* second) const {
  EncodedText encoding(first.get_allocator().resource());
  for (const Slot& slot : second != nullptr ? pair_ : single_) {
    if (slot.id >= 0) {
      encoding.ids.push_back(slot.id);
    } else if (const TokenIds* text = slot.id == kFirstText ? &first : second) {
      encoding.ids.insert(encoding.ids.end(), text->begin(), text->end());
    }
    encoding.types.resize(encoding.ids.size(), slot.type);
  }
  return encoding;
}

}  // namespace ballast
