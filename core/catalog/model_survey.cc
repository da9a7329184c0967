#include "core/catalog/model_survey.h"

#include <sys/stat.h>

#include <system_error>

#include "core/base/error.h"
#include "core/formats/gguf_names.h"
#include "core/formats/ollama_store.h"
#include "core/os/process.h"

namespace ballast {
namespace {

// The change time also moves with a file's mode and owner.
Digest WithEntry(const Digest& digest, const Path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return digest;
  return digest.With(path.native())
      .WithNumbers(status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

// Of a model's options and its files: a GGUF's shards, or what is in its folder and in the subfolders of
// that.
Digest WithModel(Digest digest, const ModelCatalog& catalog, const std::string& name) {
  const std::optional<ModelFolder> folder = catalog.Find(name);
  if (!folder) return digest;
  for (const auto& [key, values] : catalog.RegistrationOf(name).options) {
    digest = digest.With(key);
    for (const std::string& value : values) digest = digest.With(value);
  }
  digest = digest.WithNumbers(catalog.RegistrationOf(name).unloaded);
  for (const Path& part : GgufShards(folder->path)) digest = WithEntry(digest, part);
  if (IsGgufName(folder->path)) digest = WithEntry(digest, folder->path.parent_path() / kOptionsFile);
  if (const std::optional<Path> store = OllamaStoreOf(folder->path))
    digest = WithEntry(digest, *store / "blobs");
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator
           entry(folder->path, std::filesystem::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    if (entry.depth() == 1) entry.disable_recursion_pending();
    digest = WithEntry(digest, entry->path());
  }
  return digest;
}

}  // namespace

std::future<ModelSurvey::Problems> ModelSurvey::Begin(ModelCatalog catalog,
                                                      std::map<std::string, Path> open) {
  return worker_.Run(
      [this, catalog = std::move(catalog), open = std::move(open)] { return Run(catalog, open); });
}

void ModelSurvey::Stop() {
  stopping_ = true;
  worker_.Stop();
}

ModelSurvey::Problems ModelSurvey::Run(const ModelCatalog& catalog, const std::map<std::string, Path>& open) {
  const std::map<std::string, ModelFolder> folders = catalog.Folders();
  std::erase_if(passed_, [&](const auto& entry) { return !folders.contains(entry.first); });
  Problems problems;
  for (const auto& [name, folder] : folders) {
    if (stopping_) throw StoppingError();
    if (catalog.RegistrationOf(name).unloaded || (open.contains(name) && open.at(name) == folder.path))
      continue;
    reading_ = true;
    try {
      passed_[name] = Check(catalog, name, folder.path);
      problems[name] = "";
    } catch (...) {
      const Error error = CurrentError();
      if (error.code() != ErrorCode::kNoRoom) problems[name] = error.what();
    }
    reading_ = false;
  }
  TrimHeap();
  return problems;
}

ModelSurvey::Passed ModelSurvey::Check(const ModelCatalog& catalog, const std::string& name,
                                       const Path& folder) {
  const Digest own = WithModel({}, catalog, name);
  const auto before = passed_.find(name);
  if (before != passed_.end() && before->second.files == WithModel(own, catalog, before->second.base))
    return before->second;

  const std::shared_ptr<ModelDescription> description =
      catalog.Read(name, folder, catalog.RegistrationOf(name).options, memory_);
  const AdapterModel* adapter = description->as_adapter();
  const std::string base = adapter == nullptr ? "" : adapter->base_name;
  if (adapter != nullptr && catalog.RegistrationOf(base).unloaded)
    FailFile("the adapter's base, {}, is unloaded", Quoted(base));
  description->DropCheckpoint();
  if (const std::optional<TokenizerSource>& tokenizer = description->conventions().tokenizer)
    tokenizers_.Open(*tokenizer);
  return {base, WithModel(own, catalog, base)};
}

}  // namespace ballast
