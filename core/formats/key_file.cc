#include "core/formats/key_file.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"

namespace ballast {

std::vector<std::string> ReadKeyFile(const Path& path) {
  const File file(path);
  if (file.size() > kMiB) FailFile("{} has more than 1 MiB, so it is no file of keys", path.native());
  const std::string content = file.Read(0, file.size());
  std::string_view text = WithoutByteOrderMark(content);

  std::vector<std::string> keys;
  for (int number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = Trimmed(text.substr(0, end));
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
    if (line.empty() || line.starts_with('#')) continue;
    if (line.size() > kKiB || !std::ranges::all_of(line, [](char c) { return c > ' ' && c < 0x7f; }))
      FailFile("{}, line {}: a key is up to 1,024 ASCII characters with no spaces, in a file saved as UTF-8",
               path.native(), number);
    keys.emplace_back(line);
  }
  if (keys.empty()) FailFile("{} has no key; write one with `openssl rand -hex 32`", path.native());
  return keys;
}

}  // namespace ballast
