#include "client/cli/commands.h"

#include <filesystem>
#include <fstream>
#include <iterator>

#include "client/hub/http_client.h"
#include "core/base/units.h"
#include "core/formats/key_file.h"
#include "core/os/process.h"

namespace ballast {

Client GlobalOptions::Connect() const {
  ClientOptions options{.tls = tls || !tls_ca.empty()};
  if (!timeout.empty()) options.timeout = ParseDuration(timeout);
  // There is no flag for the key itself, which other users could read from the command line.
  options.key = key_file.empty() ? Environment("BALLAST_KEY").value_or("") : ReadKeyFile(key_file)[0];
  if (const std::string roots = tls_ca.empty() && tls ? SystemCertificates().value_or("") : tls_ca;
      !roots.empty()) {
    const File file(roots);
    options.root_certificates = file.Read(0, file.size());
  }
  return {server, options};
}

void AddModelOption(CLI::App& command, const std::string& key, const std::string& help,
                    google::protobuf::RepeatedPtrField<v1::ModelOption>& options) {
  command.add_option("--" + key, help)
      ->option_text("VALUE")
      ->take_all()
      ->each([key, &options](const std::string& value) {
        v1::ModelOption& option = *options.Add();
        option.set_key(key);
        option.set_value(value);
      });
}

std::string ReadWholeFile(const std::string& path) {
  std::ifstream file(path == "-" ? "/dev/stdin" : path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path))
    Fail(ErrorCode::kNotFound, "cannot read {}", Quoted(path));
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<std::string> Positionals(const CLI::App& command) {
  std::vector<std::string> arguments;
  bool literal = false;
  for (const std::string& text : command.remaining()) {
    if (literal || !text.starts_with("--")) {
      arguments.push_back(text);
    } else if (text == "--") {
      literal = true;
    } else {
      FailArgument("there is no option {}; put -- before a text that starts like one", Quoted(text));
    }
  }
  return arguments;
}

double SecondsAgo(double time) {
  return std::max(
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count() - time, 0.0);
}

std::string LastWord(std::string_view enum_name) {
  return Lowercase(enum_name.substr(enum_name.rfind('_') + 1));
}

}  // namespace ballast
