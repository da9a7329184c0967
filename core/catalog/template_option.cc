#include "core/catalog/template_option.h"

#include <algorithm>

#include "core/base/utf8.h"

namespace ballast {

std::optional<Path> OuterTemplateFile(const Settings& options) {
  std::optional<Path> file;
  for (const auto& [key, values] : options) {
    if (FoldedKey(key) != "chat_template") continue;
    // The last spelling of the key is the one that takes effect.
    file =
        values.size() == 1 && Path(values[0]).is_absolute() ? std::optional<Path>(values[0]) : std::nullopt;
  }
  return file;
}

void FollowTemplateOption(const std::string& option, const ModelSource& source, const Path& folder,
                          ChatFormat& chat, WatchedFiles& watched, Reservation& charge) {
  if (option.empty()) return;
  if (Lowercase(Trimmed(option)) == "gguf") {
    if (source.gguf() == nullptr) FailArgument("option 'chat_template': the model is not a GGUF file");
    if (chat.empty()) FailArgument("option 'chat_template': the GGUF file has none; name a .jinja file");
    return;
  }

  // A chat can bring out a template's text, so a model's own options must not be able to name any file.
  const Path written(option);
  if (written.extension() != ".jinja" || option.find('\0') != std::string::npos ||
      std::ranges::count(written, Path("..")) > 0)
    FailArgument("option 'chat_template': {} is neither gguf nor the path of a .jinja file, with no .. in it",
                 Quoted(option));
  const Path path = folder / written;
  if (!watched.Watch(path))
    FailArgument("option 'chat_template': there is no file {}", Printable(path.native()));
  const File file(path);
  if (file.size() == 0 || file.size() > kLongestTemplate)
    FailArgument("option 'chat_template': {} is empty, or longer than {}", Printable(path.native()),
                 FormatBytes(kLongestTemplate));
  charge.Grow(2 * file.size());
  chat.source = WithoutByteOrderMark(file.Read(0, file.size()));
  chat.tool_source.clear();
  chat.problem.clear();
}

}  // namespace ballast
