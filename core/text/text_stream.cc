#include "core/text/text_stream.h"

#include <algorithm>
#include <utility>

#include "core/base/utf8.h"

namespace ballast {

std::string TextStream::Add(std::string_view bytes) {
  if (stopped_) return "";
  partial_ += bytes;
  std::string_view rest = partial_;
  while (!rest.empty() && FirstChar(rest).code != Utf8Char::kCutShort)
    rest.remove_prefix(FirstChar(rest).size);
  const size_t whole = partial_.size() - rest.size();
  held_ += RepairUtf8(std::string_view(partial_).substr(0, whole));
  partial_.erase(0, whole);

  size_t stop_at = std::string::npos;
  for (const std::string& stop : stops_) stop_at = std::min(stop_at, held_.find(stop));
  if (stop_at != std::string::npos) {
    stopped_ = true;
    partial_.clear();
    return std::exchange(held_, "").substr(0, stop_at);
  }

  size_t certain = 0;
  const auto may_stop = [&](const std::string& stop) {
    return stop.starts_with(std::string_view(held_).substr(certain));
  };
  while (certain < held_.size() && std::ranges::none_of(stops_, may_stop)) ++certain;
  std::string text = held_.substr(0, certain);
  held_.erase(0, certain);
  return text;
}

std::string TextStream::Finish() {
  return std::exchange(held_, "") + RepairUtf8(std::exchange(partial_, ""));
}

}  // namespace ballast
