#include "client/cli/output.h"

#include <google/protobuf/util/json_util.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "core/base/error.h"
#include "core/base/utf8.h"

namespace ballast {

void PrintTable(const std::vector<std::vector<std::string>>& rows, size_t first_number) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], static_cast<size_t>(CellsOf(Printable(row[i]))));
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string text = Printable(row[i]);
      const std::string padding(widths[i] - CellsOf(text), ' ');
      line += (i >= first_number ? padding + text : text + padding) + "  ";
    }
    std::cout << line.erase(line.find_last_not_of(' ') + 1) << '\n';
  }
}

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string text;
  const absl::Status status = google::protobuf::util::MessageToJsonString(message, &text, options);
  if (!status.ok()) Fail(ErrorCode::kInternal, "cannot write JSON: {}", status.ToString());
  return text;
}

void PrintJson(const google::protobuf::Message& message) { std::cout << ToJson(message) << '\n'; }

std::string HitRate(int64_t hits, int64_t misses) {
  return hits + misses == 0 ? "-" : Format("{}%", 100 * hits / (hits + misses));
}

std::string Bar(int64_t done, int64_t whole, int64_t width) {
  return Format("[{:<{}}]", std::string(done * width / whole, '='), width);
}

void ProgressBar::Show(const std::string& file, int64_t have, int64_t size) {
  constexpr int64_t kWidth = 24;
  const Clock::time_point now = Clock::now();
  const bool terminal = isatty(STDERR_FILENO) != 0;
  if (file != file_) {
    file_ = file;
    first_bytes_ = have;
    start_ = now;
    if (!terminal) std::cerr << Format("fetching {} ({})\n", file, FormatBytes(size));
  }
  if (!terminal || (have < size && now - drawn_ < std::chrono::milliseconds(100))) return;
  drawn_ = now;
  const double seconds = std::chrono::duration<double>(now - start_).count();
  const auto rate = static_cast<int64_t>(static_cast<double>(have - first_bytes_) / std::max(seconds, 1e-3));
  std::cerr << Format("\r{:<22.22} {} {:>3}% of {}{}\033[K{}", file, Bar(have, size, kWidth),
                      have * 100 / size, FormatBytes(size),
                      rate > 0 ? Format(", {}/s", FormatBytes(rate)) : "", have < size ? "" : "\n");
}

}  // namespace ballast
