#include "core/text/text_stream.h"

#include <algorithm>
#include <utility>

#include "core/base/utf8.h"

namespace ballast {

std::string TextStream::Rewrite::Pass(std::string_view text, bool last) {
  held += text;
  std::string passed;
  std::string_view rest = held;
  while (!rest.empty()) {
    if (rest.starts_with(from)) {
      passed += to;
      rest.remove_prefix(from.size());
    } else if (!last && from.starts_with(rest)) {
      break;
    } else {
      passed += rest.front();
      rest.remove_prefix(1);
    }
  }
  held.erase(0, held.size() - rest.size());
  return passed;
}

TextStream::TextStream(std::vector<std::string> stops, bool cleans_spaces) : stops_(std::move(stops)) {
  if (!cleans_spaces) return;
  for (const std::string_view phrase : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"})
    rewrites_.push_back({.from = phrase, .to = Trimmed(phrase)});
}

void TextStream::Hold(std::string text, bool last) {
  for (Rewrite& rewrite : rewrites_) text = rewrite.Pass(text, last);
  held_ += text;
  special_.resize(held_.size(), false);
}

std::string TextStream::Take(size_t size) {
  std::string text;
  for (size_t i = 0; i < size; ++i) {
    if (!special_[i]) text += held_[i];
  }
  held_.erase(0, size);
  ignored_ -= std::min(ignored_, size);
  special_.erase(special_.begin(), special_.begin() + static_cast<ptrdiff_t>(size));
  return text;
}

std::string TextStream::Add(std::string_view bytes) {
  if (stopped()) return "";
  partial_ += bytes;
  std::string_view rest = partial_;
  while (!rest.empty() && FirstChar(rest).code != Utf8Char::kCutShort)
    rest.remove_prefix(FirstChar(rest).size);
  const size_t whole = partial_.size() - rest.size();
  Hold(RepairUtf8(std::string_view(partial_).substr(0, whole)), false);
  partial_.erase(0, whole);
  return TakeCertain();
}

std::string TextStream::AddSpecial(std::string_view spelling) {
  const auto contains = [&](const std::string& stop) { return stop.find(spelling) != std::string::npos; };
  if (stopped() || std::ranges::none_of(stops_, contains)) return "";
  Hold(RepairUtf8(std::exchange(partial_, "")), true);
  held_ += spelling;
  special_.resize(held_.size(), true);
  return TakeCertain();
}

std::string TextStream::TakeCertain() {
  if (ignores_stops_) ignored_ = held_.size();
  size_t stop_at = std::string::npos;
  for (size_t i = 0; i < stops_.size(); ++i) {
    const size_t earliest = std::max(ignored_ + 1, stops_[i].size()) - stops_[i].size();
    const size_t at = held_.find(stops_[i], earliest);
    if (at < stop_at) stop_ = i;
    stop_at = std::min(stop_at, at);
  }
  if (stopped()) return Take(stop_at);

  size_t certain = 0;
  const auto may_stop = [&](const std::string& stop) {
    return stop.starts_with(std::string_view(held_).substr(certain));
  };
  while (certain < held_.size() && std::ranges::none_of(stops_, may_stop)) ++certain;
  return Take(certain);
}

std::string TextStream::Finish() {
  if (stopped()) return "";
  Hold(RepairUtf8(std::exchange(partial_, "")), true);
  return Take(held_.size());
}

}  // namespace ballast
