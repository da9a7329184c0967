#pragma once

#include <ballast/v1/ballast.pb.h>

#include <string>
#include <vector>

namespace ballast {

// What the daemon said at one moment.
struct TopSample {
  double seconds = 0;
  v1::GetMemoryResponse memory;
  v1::ListModelsResponse models;
};

// The lines of `ballast top`, no more than `rows` of up to `columns` cells. Rates are from `before` to `now`.
std::vector<std::string> DrawTop(const std::string& server, const TopSample& before, const TopSample& now,
                                 int columns, int rows, bool colour);

}  // namespace ballast
