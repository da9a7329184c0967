#pragma once

#include <google/protobuf/message.h>

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/units.h"

namespace ballast {

// Prints rows in aligned columns, as text whatever is in them. Those from `first_number` on are aligned
// right.
void PrintTable(const std::vector<std::vector<std::string>>& rows, size_t first_number = SIZE_MAX);
// On one line, with the .proto's field names.
std::string ToJson(const google::protobuf::Message& message);
void PrintJson(const google::protobuf::Message& message);

// As in [====    ].
std::string Bar(int64_t done, int64_t whole, int64_t width);

// As in "78%", or "-" if there were neither.
std::string HitRate(int64_t hits, int64_t misses);

// Shows downloads on standard error: a bar on a terminal, and else a line for each file.
class ProgressBar {
 public:
  void Show(const std::string& file, int64_t have, int64_t size);

 private:
  std::string file_;
  int64_t first_bytes_ = 0;
  Clock::time_point start_;
  Clock::time_point drawn_;
};

}  // namespace ballast
