// The GPU's kernels, from their own source, on the host.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <map>
#include <set>

#include "tests/gpu_kernels/trial.h"

namespace ballast {
namespace {

std::vector<Scenario> AllScenarios() {
  std::vector<Scenario> all;
  for (const auto& some : {RecurrenceScenarios(), RowScenarios(), ProductScenarios(), AttentionScenarios()})
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

std::string NameOfSite(const Path& file, int64_t line) {
  return Format("{}:{}", file.filename().native(), line);
}

std::set<std::string> BarriersInSource() {
  std::set<std::string> sites;
  for (const auto& file : std::filesystem::directory_iterator(BALLAST_KERNELS)) {
    std::ifstream source(file.path());
    int64_t number = 1;
    for (std::string line; std::getline(source, line); ++number) {
      if (line.ends_with(" Barrier();")) sites.insert(NameOfSite(file.path(), number));
    }
  }
  return sites;
}

// A kernel that is broken may crash or never end, so it runs in another process.
bool FailsWithout(const Scenario& scenario, const std::source_location& barrier) {
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0);
    close(STDERR_FILENO);
    const rlimit seconds{10, 10};
    setrlimit(RLIMIT_CPU, &seconds);
    Trial trial(1);
    trial.kernels.barrier_holds = [&](uint32_t /*kernel*/, const std::source_location& site) {
      if (!trial.faults.empty()) _exit(1);
      return site.line() != barrier.line() || std::string_view(site.file_name()) != barrier.file_name();
    };
    scenario.run(trial);
    _exit(trial.faults.empty() ? 0 : 1);
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && status != 0;
}

TEST(GpuKernels, MatchPlainLoopsAndNeedEveryBarrier) {
  std::set<std::string> needed;
  for (const Scenario& scenario : AllScenarios()) {
    std::map<std::pair<const char*, uint32_t>, std::source_location> reached;
    Trial trial(1);
    trial.kernels.barrier_holds = [&](uint32_t /*kernel*/, const std::source_location& site) {
      reached.try_emplace({site.file_name(), site.line()}, site);
      return true;
    };
    scenario.run(trial);
    EXPECT_THAT(trial.faults, testing::IsEmpty()) << scenario.name;
    for (const auto& [place, site] : reached) {
      const std::string name = NameOfSite(site.file_name(), site.line());
      if (!needed.contains(name) && FailsWithout(scenario, site)) needed.insert(name);
    }
  }
  EXPECT_THAT(needed, testing::Not(testing::IsEmpty()));
  EXPECT_THAT(needed, testing::ContainerEq(BarriersInSource()));
}

}  // namespace
}  // namespace ballast
