#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/os/file.h"

namespace ballast {

// Settings as people write them, before they are interpreted: each key has one value or a list.
using Settings = std::map<std::string, std::vector<std::string>, std::less<>>;

// A key means the same whatever its letter case, and with - and _ alike. This is it in lowercase, with _.
std::string FoldedKey(std::string_view key);

// The entry of `known` that `key` means. Throws kInvalidArgument, naming the nearest, if there is none.
std::string KnownKey(std::string_view key, std::span<const std::string_view> known);

// Reads a YAML mapping of values and lists of values. Throws kFailedPrecondition with the file and line.
Settings ReadSettingsFile(const Path& path, std::span<const std::string_view> known);

// The most memory that reading it takes; 0 if there is no such file.
int64_t SettingsParseBytes(const Path& path);

// The value of a key that takes only one. Throws kInvalidArgument otherwise.
const std::string& OnlyValue(const std::vector<std::string>& values);

}  // namespace ballast
