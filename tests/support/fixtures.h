#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <string_view>

#include "core/base/error.h"
#include "core/os/mapped_file.h"

namespace ballast {

// A folder that ends with the test.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "ballast-test-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }

  Path Write(const Path& name, std::string_view content) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << content;
    return path_ / name;
  }

 private:
  Path path_;
};

// Every byte of a page is its number.
inline std::string NumberedPages(int64_t count) {
  std::string content;
  for (int64_t page = 0; page < count; ++page) content.append(kPageBytes, static_cast<char>(page));
  return content;
}

// The same numbers on every run.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  // From `least` to `most`.
  int64_t Roll(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine_() % (most - least + 1));
  }
  // From -1 to 1.
  float Real() { return static_cast<float>(Roll(-1 << 20, 1 << 20)) * 0x1p-20F; }

 private:
  std::mt19937_64 engine_;
};

// Matches a function that throws an Error with this code, and this in its message.
inline auto FailsWith(ErrorCode code, const std::string& fragment) {
  return testing::Throws<Error>(testing::AllOf(
      testing::Property(&Error::code, code), testing::Property(&Error::what, testing::HasSubstr(fragment))));
}

}  // namespace ballast
