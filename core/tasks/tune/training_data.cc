#include "core/tasks/tune/training_data.h"

#include <fcntl.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/tasks/tune/tuning_folder.h"

namespace ballast {

TrainingData::TrainingData(const Path& lines, Path tokens, const Model& model, SampleLimit limit,
                           MemoryManager& memory)
    : model_(model),
      limit_(limit),
      memory_(memory),
      heap_(memory.Reserve(Purpose::kMetadata, Lifetime::kStanding, 0)),
      lines_(lines),
      tokens_path_(std::move(tokens)),
      writing_(open(tokens_path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)) {
  if (!writing_) FailFile("cannot write {}: {}", tokens_path_.native(), SystemMessage(errno));
  const std::string start = lines_->Read(0, std::min<int64_t>(lines_->size(), 3));
  offset_ = std::ssize(start) - std::ssize(WithoutByteOrderMark(start));
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF"))
    FailArgument("the data is UTF-16; save it as UTF-8");
}

// JSON has no raw line ends inside a string, so a carriage return ends a line too.
std::optional<std::string> TrainingData::NextLine() {
  if (offset_ >= lines_->size()) return std::nullopt;
  ++line_number_;
  for (int64_t bytes = 4 * kKiB;; bytes *= 2) {
    std::string text = lines_->Read(offset_, std::min({bytes, kLongestLine + 2, lines_->size() - offset_}));
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    if (end > kLongestLine)
      FailArgument("line {} of the data is longer than {}", line_number_, FormatBytes(kLongestLine));
    if (end + 2 > text.size() && offset_ + std::ssize(text) < lines_->size()) continue;
    offset_ += static_cast<int64_t>(end) + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
    text.resize(end);
    return text;
  }
}

void TrainingData::Add(std::string_view line, const std::function<void(int64_t)>& reserve) {
  MeteredResource heap(memory_.Reserve(Purpose::kRequests, Lifetime::kRequest, 0));
  const std::string place = Format("line {} of the data", line_number_);
  std::optional<Sample> sample;
  try {
    sample.emplace(Sample::Read(line, place, model_, limit_, heap));
  } catch (const Error& error) {
    const std::string_view message = error.what();
    Fail(error.code() == ErrorCode::kFailedPrecondition ? ErrorCode::kInvalidArgument : error.code(), "{}{}",
         message.starts_with(place) ? "" : place + ": ", message);
  }
  if (sample->learned() == 0) {
    FailArgument("{} has nothing to learn{}", place,
                 sample->truncated ? Format(" in its first {} tokens; raise seq_len", limit_.tokens) : "");
  }
  const std::string_view bytes(reinterpret_cast<const char*>(sample->tokens.data()),
                               4 * sample->tokens.size());
  reserve(std::ssize(bytes));
  const int64_t first = entries_.empty() ? 0 : entries_.back().first + entries_.back().tokens;
  AppendToWorkFile(writing_, 4 * first, bytes, tokens_path_);
  entries_.push_back(
      {first, static_cast<int32_t>(sample->tokens.size()), static_cast<int32_t>(sample->learned())});
  truncated_ += sample->truncated ? 1 : 0;
  longest_ = std::max(longest_, std::ssize(sample->tokens));
  digest_ = digest_.With(bytes);
}

bool TrainingData::ReadLine(const std::function<void(int64_t)>& reserve) {
  if (const std::optional<std::string> line = NextLine()) {
    if (!Trimmed(*line).empty()) Add(*line, reserve);
    return true;
  }
  if (entries_.empty()) FailArgument("the data has no samples");
  order_.resize(entries_.size());
  lines_.reset();
  writing_ = {};
  tokens_.emplace(tokens_path_);
  return false;
}

std::vector<TrainingData::Entry> TrainingData::BatchOf(int64_t step, int64_t batch, uint64_t seed) {
  const int64_t in_epoch = CeilDiv(size(), batch);
  if (const int64_t epoch = step / in_epoch; std::exchange(ordered_epoch_, epoch) != epoch) {
    // std::shuffle differs between libraries, and a job may resume under another.
    std::mt19937_64 random(Digest().WithNumbers(seed, epoch).low);
    std::iota(order_.begin(), order_.end(), 0);
    for (size_t left = order_.size(); left > 1; --left) std::swap(order_[left - 1], order_[random() % left]);
  }
  std::vector<Entry> chosen;
  for (int64_t at = step % in_epoch * batch; at < size() && std::ssize(chosen) < batch; ++at)
    chosen.push_back(entries_[order_[at]]);
  return chosen;
}

std::vector<int32_t> TrainingData::Tokens(const Entry& entry) const {
  std::vector<int32_t> tokens(entry.tokens);
  tokens_->Read(4 * entry.first, 4 * std::ssize(tokens), tokens.data());
  if (tokens_->Changed()) tokens_->FailChanged();
  return tokens;
}

}  // namespace ballast
