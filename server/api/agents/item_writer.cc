#include "server/api/agents/item_writer.h"

#include <utility>

namespace ballast {

bool ItemWriter::IsCut(const GeneratedPiece& last) {
  return last.finish == FinishReason::kLength || last.finish == FinishReason::kContext;
}

void ItemWriter::TakeParts(GeneratedPiece& piece) {
  using Kind = ReplyItem::Kind;
  parts_.clear();
  // The rest of a call that is open comes first, since nothing can return to an item.
  auto delta = piece.call_deltas.begin();
  for (; delta != piece.call_deltas.end() && delta->name.empty(); ++delta)
    parts_.push_back({Kind::kCall, std::move(delta->arguments)});
  if (!piece.reasoning.empty()) parts_.push_back({Kind::kReasoning, std::move(piece.reasoning)});
  if (piece.text && !piece.text->empty()) parts_.push_back({Kind::kText, std::move(*piece.text)});
  for (; delta != piece.call_deltas.end(); ++delta)
    parts_.push_back({Kind::kCall, std::move(delta->arguments), std::move(delta->name)});
  if (stream_) return;
  for (ToolCall& call : piece.tool_calls)
    parts_.push_back({Kind::kCall, std::move(call.arguments), std::move(call.name)});
}

void ItemWriter::Add(GeneratedPiece& piece, const Timings& timings, ReplyText& text) {
  timings_ = timings;
  TakeParts(piece);
  if (!stream_) {
    WriteWhole(piece, parts_, text);
    return;
  }
  if (!std::exchange(begun_, true)) Begin(piece, text);
  for (const ReplyItem& part : parts_) {
    if (part.kind != open_ || !part.name.empty()) {
      if (open_) Close(opened_ - 1, *open_, false, text);
      open_ = part.kind;
      Open(opened_++, part, text);
    }
    if (!part.text.empty()) Extend(opened_ - 1, part, text);
  }
  if (!piece.finish) return;
  if (open_) Close(opened_ - 1, *open_, IsCut(piece), text);
  End(piece, text);
}

}  // namespace ballast
