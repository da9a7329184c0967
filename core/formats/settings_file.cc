#include "core/formats/settings_file.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/settings_walk.h"

namespace ballast {
namespace {

constexpr int64_t kLongestFile = 16 * kKiB;

std::vector<std::string> ValuesOf(const YAML::Node& node, std::string_view key) {
  if (node.IsScalar()) return {node.Scalar()};
  std::vector<std::string> values;
  size_t bytes = 0;  // Aliases can repeat a long value many times.
  for (const auto& item : node) {
    if (!node.IsSequence() || !item.IsScalar()) FailArgument("'{}' takes a value or a list of values", key);
    bytes += values.emplace_back(item.Scalar()).size();
    if (bytes > kLongestFile) FailArgument("'{}' is too long", key);
  }
  return values;
}

// At a token that can start nothing, such as a stray comma, yaml-cpp finds empty documents without end.
class ProgressCheck final : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (std::exchange(start_, mark.pos) == mark.pos) throw YAML::ParserException(mark, "unexpected token");
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t, const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {
  }
  void OnMapEnd() override {}

 private:
  int start_ = -1;
};

std::vector<YAML::Node> DocumentsOf(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  ProgressCheck check;
  while (parser.HandleNextDocument(check)) {
  }
  return YAML::LoadAll(text);
}

}  // namespace

std::string FoldedKey(std::string_view key) {
  std::string folded = Lowercase(Trimmed(key));
  std::ranges::replace(folded, '-', '_');
  return folded;
}

std::string KnownKey(std::string_view key, std::span<const std::string_view> known) {
  const auto found = std::ranges::find(known, FoldedKey(key), FoldedKey);
  if (found == known.end()) FailArgument("unknown key {}; {}", Quoted(key), Suggestion(key, known));
  return std::string(*found);
}

int64_t SettingsParseBytes(const Path& path) {
  constexpr int64_t kExpansion = 768;  // A list of empty mappings, `[:,:,:]`, comes close.
  const std::optional<FileIdentity> file = IdentifyFile(path);
  return file ? kExpansion * std::min(file->size, kLongestFile) : 0;
}

void SettingsWalk::OverFile(const Path& path, const Visit& visit) {
  const File file(path);
  if (file.size() > kLongestFile) FailFile("{} is larger than {}", path.native(), FormatBytes(kLongestFile));
  try {
    for (const YAML::Node& document : DocumentsOf(file.Read(0, file.size()))) {
      if (document.IsNull()) continue;
      line_ = document.Mark().line;
      if (!document.IsMap()) FailArgument("expected lines of the form `key: value`");
      OverMapping(document, visit);
    }
  } catch (const YAML::Exception& error) {
    FailFile("{}, line {}: not valid YAML: {}", path.native(), error.mark.line + 1, error.msg);
  } catch (const Error& error) {
    FailFile("{}, line {}: {}", path.native(), line_ + 1, error.what());
  }
}

void SettingsWalk::OverMapping(const YAML::Node& mapping, const Visit& visit) {
  const int outer = line_;
  for (const auto& entry : mapping) {
    line_ = entry.first.Mark().line;
    visit(entry.first.Scalar(), entry.second);
  }
  line_ = outer;
}

void AddSetting(std::string_view key, const YAML::Node& value, std::span<const std::string_view> known,
                Settings& settings) {
  const std::string name = KnownKey(key, known);
  if (settings.contains(name)) FailArgument("'{}' is set twice", name);
  if (!value.IsNull()) settings[name] = ValuesOf(value, name);
}

Settings ReadSettingsFile(const Path& path, std::span<const std::string_view> known) {
  Settings settings;
  SettingsWalk().OverFile(path, [&](const std::string& key, const YAML::Node& value) {
    AddSetting(key, value, known, settings);
  });
  return settings;
}

const std::string& OnlyValue(const std::vector<std::string>& values) {
  if (values.size() != 1) FailArgument("it takes one value, but has {}", values.size());
  return values[0];
}

}  // namespace ballast
