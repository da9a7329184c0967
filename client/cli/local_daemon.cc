#include "client/cli/local_daemon.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <memory>
#include <system_error>
#include <thread>

#include "core/base/error.h"
#include "core/os/process.h"
#include "core/os/user_folders.h"

namespace ballast {
namespace {

constexpr std::string_view kOwnDaemonsFolder = "run";

bool IsLoopback(const addrinfo& address) {
  if (address.ai_family == AF_INET6)
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address.ai_addr)->sin6_addr);
  const in_addr_t number = ntohl(reinterpret_cast<const sockaddr_in*>(address.ai_addr)->sin_addr.s_addr);
  return number >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

std::optional<Path> UsualStateFolder() {
  if (const std::optional<std::string> folder = Environment("BALLAST_STATE_DIR")) return ExpandPath(*folder);
  return DefaultStateFolder();
}

// The rest of the line of a log that has `start`, once that line is whole.
std::optional<std::string> LoggedAfter(const std::string& log, std::string_view start) {
  const size_t found = log.find(start);
  const size_t end = log.find('\n', found);
  if (end == std::string::npos) return std::nullopt;
  return log.substr(found + start.size(), end - found - start.size());
}

}  // namespace

ServerPlace FindServer(const std::string& address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string::npos) return ServerPlace::kElsewhere;
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), address.substr(colon + 1).c_str(), &hints, &first) != 0)
    return ServerPlace::kElsewhere;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    if (!IsLoopback(*each)) return ServerPlace::kElsewhere;
    const Descriptor probe(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (probe && connect(probe.get(), each->ai_addr, each->ai_addrlen) == 0) return ServerPlace::kListening;
  }
  return ServerPlace::kAbsent;
}

OwnDaemon::OwnDaemon(std::vector<std::string> flags) {
  const std::optional<Path> usual = UsualStateFolder();
  if (!usual) FailFile("neither XDG_STATE_HOME nor HOME is set; set one, or BALLAST_STATE_DIR");
  // Folders are used again, so converted weights are kept, and a command that is killed leaves no litter.
  Path state;
  for (int number = 1; !lock_; ++number) {
    state = *usual / kOwnDaemonsFolder / std::to_string(number);
    std::filesystem::create_directories(state);
    lock_ = LockFile(state / "owner", false);
  }
  const Path program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("ballastd");
  if (access(program.c_str(), X_OK) != 0)
    FailFile("no daemon is running, and there is no {} to start; give --server", program.native());
  flags.insert(flags.begin(),
               {program, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--state-dir", state,
                "--drain-timeout", "0s", "--log-level", "info", "--log-format", "text"});
  Start(std::move(flags), state / "log");
  AwaitAddress(state / "log");
}

void OwnDaemon::Start(std::vector<std::string> command, const Path& log) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  const Descriptor output(open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!output) FailFile("cannot write {}: {}", log.native(), SystemMessage(errno));

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) FailFile("cannot start ballastd: {}", SystemMessage(errno));
  process_.id = child;
  if (child > 0) return;

  // Everything that it stores survives SIGKILL. The parent may have ended before this was asked for.
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
  setsid();                        // So that Ctrl-C stops a reply, and not the daemon.
  fcntl(lock_.get(), F_SETFD, 0);  // The folder is taken until both have ended.
  dup2(output.get(), STDOUT_FILENO);
  dup2(output.get(), STDERR_FILENO);
  execv(arguments[0], arguments.data());
  _exit(1);
}

void OwnDaemon::AwaitAddress(const Path& log) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    if (waitpid(process_.id, nullptr, WNOHANG) != 0) process_.id = 0;
    const std::string text = ReadSystemFile(log).value_or("");
    if (process_.id == 0)
      FailFile("ballastd did not start: {}", LoggedAfter(text, " error: ").value_or("see " + log.native()));
    if (const std::optional<std::string> rest = LoggedAfter(text, "listening for gRPC on ")) {
      address_ = rest->substr(0, rest->find(' '));
      return;
    }
  }
}

OwnDaemon::Process::~Process() {
  if (id == 0) return;
  kill(id, SIGTERM);
  waitpid(id, nullptr, 0);
}

std::vector<Path> LocalStateFolders() {
  const std::optional<Path> usual = UsualStateFolder();
  if (!usual) return {};
  std::error_code absent;
  std::vector<Path> folders(std::filesystem::directory_iterator(*usual / kOwnDaemonsFolder, absent), {});
  folders.push_back(*usual);
  return folders;
}

}  // namespace ballast
