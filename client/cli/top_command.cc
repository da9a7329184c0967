#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/top_view.h"
#include "core/base/units.h"
#include "core/os/process.h"

namespace ballast {
namespace {

constexpr std::string_view kEnterScreen = "\033[?1049h\033[?25l";
constexpr std::string_view kLeaveScreen = "\033[?25h\033[?1049l";

// Has the terminal's other screen, and its keys one at a time. It gives them back when it ends, or a signal
// ends the process.
class FullScreen {
 public:
  FullScreen() {
    if (tcgetattr(STDIN_FILENO, &saved) == 0) {
      termios raw = saved;
      raw.c_lflag &= ~(ICANON | ECHO);
      raw.c_cc[VSUSP] = _POSIX_VDISABLE;
      tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    }
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
      std::signal(signal, [](int number) {
        Restore();
        _exit(128 + number);
      });
    }
    std::signal(SIGWINCH, [](int /*number*/) {});  // It ends the wait for a key.
    std::cout << kEnterScreen << std::flush;
  }
  FullScreen(const FullScreen&) = delete;
  FullScreen& operator=(const FullScreen&) = delete;
  ~FullScreen() { Restore(); }

  // False once the user has pressed q.
  static bool Wait(std::chrono::milliseconds time) {
    pollfd keys{.fd = isatty(STDIN_FILENO) != 0 ? STDIN_FILENO : -1, .events = POLLIN};
    char key = 0;
    return poll(&keys, 1, static_cast<int>(time.count())) <= 0 ||
           (read(STDIN_FILENO, &key, 1) == 1 && key != 'q');
  }

 private:
  static void Restore() {
    tcsetattr(STDIN_FILENO, TCSANOW, &saved);
    [[maybe_unused]] const ssize_t written = write(STDOUT_FILENO, kLeaveScreen.data(), kLeaveScreen.size());
  }

  static inline termios saved{};
};

TopSample Sample(const Client& client) {
  TopSample sample{.models = client.List(true)};
  sample.memory = client.Memory();
  sample.seconds = std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
  return sample;
}

void ShowLive(const Client& client, const std::string& server, std::chrono::milliseconds interval) {
  TopSample before = Sample(client);
  const FullScreen screen;
  const bool colour = !Environment("NO_COLOR");
  do {
    winsize size{};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) size = {.ws_row = 24, .ws_col = 80};
    std::vector<std::string> lines;
    try {
      TopSample now = Sample(client);
      lines = DrawTop(server, before, now, size.ws_col - 1, size.ws_row, colour);
      before = std::move(now);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kUnavailable) throw;
      lines = {Printable(error.what())};  // It may be restarting.
    }
    std::string frame = "\033[H";
    for (const std::string& line : lines) frame += (&line == lines.data() ? "" : "\n") + line + "\033[K";
    std::cout << frame << "\033[J" << std::flush;
  } while (FullScreen::Wait(interval));
}

void PrintOnce(const Client& client, const GlobalOptions& global, std::chrono::milliseconds interval) {
  const TopSample before = Sample(client);
  if (global.json) {
    std::cout << Format("{{\"memory\":{},\"models\":{}}}\n", ToJson(before.memory), ToJson(before.models));
    return;
  }
  poll(nullptr, 0, static_cast<int>(interval.count()));
  for (const std::string& line :
       DrawTop(global.server, before, Sample(client), 100, std::numeric_limits<int>::max(), false))
    std::cout << line << '\n';
}

}  // namespace

void AddTopCommand(CLI::App& app, const GlobalOptions& global) {
  CLI::App* command = app.add_subcommand("top", "Watch memory, each model's layers and the rates; q quits");
  const CLI::Option* interval =
      command->add_option("--interval", "Between frames")->option_text("TIME")->default_str("1s");
  const CLI::Option* once = command->add_flag("--once", "Print one frame, as it does when not on a terminal");
  command->callback([&global, interval, once] {
    const std::chrono::milliseconds time = ParseDuration(interval->as<std::string>());
    if (time < std::chrono::milliseconds(50) || time > std::chrono::hours(1))
      FailArgument("--interval must be from 50ms to 1h");
    const Client client = global.Connect();
    once->count() > 0 || global.json || isatty(STDOUT_FILENO) == 0 ? PrintOnce(client, global, time)
                                                                   : ShowLive(client, global.server, time);
  });
}

}  // namespace ballast
