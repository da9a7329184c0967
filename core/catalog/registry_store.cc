#include "core/catalog/registry_store.h"

#include <nlohmann/json.hpp>

#include <system_error>

#include "core/base/digest.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/json_value.h"
#include "core/os/draft_file.h"

namespace ballast {
namespace {

constexpr int64_t kFormatVersion = 1;
constexpr int64_t kLargestFile = 512 * kKiB;  // Rewriting it fits the weight window.

std::string ChecksumOf(const RegistryStore::Registrations& registrations) {
  Digest digest;
  for (const auto& [name, entry] : registrations) {
    digest = digest.With(name).With(entry.path.native()).WithNumbers(entry.unloaded, entry.options.size());
    for (const auto& [key, values] : entry.options) {
      digest = digest.With(key).WithNumbers(values.size());
      for (const std::string& value : values) digest = digest.With(value);
    }
  }
  return digest.Hex();
}

RegistryStore::Registrations Parse(const File& file) {
  const JsonValue root = JsonValue::Parse(file.Read(0, file.size()), file.path());
  if (root["format_version"].Int(1, 1 << 30) != kFormatVersion) {
    root["format_version"].Refuse("so a later release of Ballast wrote it");
  }
  RegistryStore::Registrations registrations;
  for (const auto& [name, entry] : root["models"].Members()) {
    Registration& registration = registrations[name];
    registration.path = entry["path"].String();
    registration.unloaded = entry["unloaded"].Bool();
    for (const auto& [key, values] : entry["options"].Members()) {
      std::vector<std::string>& list = registration.options[key];
      for (const JsonValue& value : values.Items()) list.push_back(value.String());
    }
  }
  if (const JsonValue checksum = root["checksum"];
      checksum.present() && checksum.String() != ChecksumOf(registrations))
    checksum.Refuse(
        "which does not match the models: they are damaged, or were edited, and then that line must go");
  return registrations;
}

std::string Serialize(const RegistryStore::Registrations& registrations) {
  nlohmann::json models = nlohmann::json::object();
  for (const auto& [name, entry] : registrations) {
    models[name] = {{"path", entry.path.native()}, {"options", entry.options}, {"unloaded", entry.unloaded}};
  }
  try {
    return nlohmann::json{{"format_version", kFormatVersion},
                          {"models", models},
                          {"checksum", ChecksumOf(registrations)}}
               .dump(1) +
           "\n";
  } catch (const nlohmann::json::type_error&) {
    FailArgument("a model's path and options must be valid UTF-8");
  }
}

}  // namespace

RegistryStore::RegistryStore(const Path& folder) {
  if (folder.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    FailFile("cannot create the state folder {}: {}; choose another with --state-dir", folder.native(),
             error.message());
  lock_ = LockFile(folder / "lock", false);
  if (!lock_) FailFile("another ballastd is using {}; give this one its own --state-dir", folder.native());
  file_ = std::filesystem::absolute(folder) / "registry.json";
  const std::optional<FileIdentity> found = IdentifyFile(file_);
  if (!found) return;
  text_bytes_ = found->size;
  try {
    registrations_ = std::make_shared<Registrations>(Parse(File(file_)));
  } catch (const Error& damage) {
    FailFile("{}; mend that file, or move it away to start with no loaded models", damage.what());
  }
}

Registration RegistryStore::Find(const Registrations& registrations, std::string_view name) {
  const auto found = registrations.find(name);
  return found == registrations.end() ? Registration() : found->second;
}

void RegistryStore::Set(const std::string& name, const Registration& registration) {
  if (Get(name) == registration) return;
  Registrations next = *registrations_;
  next[name] = registration;
  if (registration == Registration()) next.erase(name);
  const std::string text = Serialize(next);
  if (std::ssize(text) > kLargestFile) {
    Fail(ErrorCode::kResourceExhausted,
         "the names, paths and options of loaded models would pass {}; serve them through --models",
         FormatBytes(kLargestFile));
  }
  if (!file_.empty()) WriteFileAtomically(file_, text);
  text_bytes_ = std::ssize(text);
  registrations_ = std::make_shared<Registrations>(std::move(next));
}

}  // namespace ballast
