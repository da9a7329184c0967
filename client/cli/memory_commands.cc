#include <CLI/CLI.hpp>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "core/base/device_choice.h"

namespace ballast {
namespace {

using Table = std::vector<std::vector<std::string>>;

void PrintSection(const Table& rows, size_t first_number) {
  PrintTable(rows, first_number);
  std::cout << '\n';
}

std::vector<std::string> Row(const std::string& name, const v1::MemoryAccount& account) {
  return {name, FormatBytes(account.used_bytes()), FormatBytes(account.peak_bytes()),
          FormatBytes(account.allocated_bytes()), FormatBytes(account.freed_bytes())};
}

void PrintDevice(const v1::DeviceMemory& device) {
  Table rows = {{Format("{}, budget {}", device.device(), FormatBytes(device.budget_bytes())), "USED", "PEAK",
                 "ALLOCATED", "FREED"}};
  for (const v1::PurposeMemory& purpose : device.purposes()) {
    if (purpose.account().allocated_bytes() > 0)
      rows.push_back(Row("  " + purpose.purpose(), purpose.account()));
  }
  rows.push_back(Row("  total", device.total()));
  PrintSection(rows, 1);
}

void PrintSummary(const v1::GetMemoryResponse& report) {
  std::string runs;
  int64_t released = 0;
  for (const v1::GcCount& count : report.gc()) {
    runs += Format("{} {}, ", count.runs(), count.reason());
    released += count.released_bytes();
  }
  const v1::HostMemory& host = report.host();
  const v1::DeviceMemory& cpu = report.devices(0);
  const int64_t threshold = report.gc_threshold_bytes();
  Table rows = {
      {"GC runs", Format("{}releasing {}; {}", runs, FormatBytes(released),
                         threshold == 0 ? "no threshold" : "the threshold is " + FormatBytes(threshold))},
      {"conversations", std::to_string(report.conversations())},
      {"host", Format("{} free of {}{}", FormatBytes(host.free_bytes()), FormatBytes(host.total_bytes()),
                      host.capacity_bytes() < host.total_bytes()
                          ? ", with a cgroup limit of " + FormatBytes(host.capacity_bytes())
                          : "")},
      {"pressure",
       Format("{}, at {:.0f}% full; the budget in force is {}", host.under_pressure() ? "YES" : "none",
              100 * host.pressure_ratio(), FormatBytes(cpu.limit_bytes()))}};
  for (const std::string& gpu : host.gpus()) rows.push_back({"GPU", gpu});
  for (const v1::DeviceMemory& device : report.devices()) {
    if (!device.has_gpu()) continue;
    const v1::GpuMemory& gpu = device.gpu();
    rows.push_back({device.device(), Format("{}, {} free of {}{}", gpu.product(),
                                            FormatBytes(gpu.free_bytes()), FormatBytes(gpu.total_bytes()),
                                            gpu.under_pressure() ? "; PRESSURE holds the budget at " +
                                                                       FormatBytes(device.limit_bytes())
                                                                 : "")});
    rows.push_back({"", Format("context {}, reserved {} ({} at the peak), allocated {}",
                               FormatBytes(gpu.context_bytes()), FormatBytes(gpu.reserved_bytes()),
                               FormatBytes(gpu.peak_reserved_bytes()), FormatBytes(gpu.allocated_bytes()))});
  }
  rows.push_back({"the kernel's figures",
                  Format("{} resident, {} at the peak", FormatBytes(report.process_resident_bytes()),
                         FormatBytes(report.process_peak_resident_bytes()))});
  PrintTable(rows);
}

void PrintExperts(const v1::GetMemoryResponse& report) {
  Table rows = {{"MIXTURE", "DEVICE", "RESIDENT EXPERTS", "HITS", "MISSES", "HIT RATE", "PAGED IN"}};
  for (const v1::ModelMemory& model : report.models()) {
    if (model.experts() == 0 && model.expert_hits() + model.expert_misses() == 0) continue;
    rows.push_back(
        {model.model(), model.device(),
         model.experts() == 0 ? "-" : Format("{} of {}", model.resident_experts(), model.experts()),
         std::to_string(model.expert_hits()), std::to_string(model.expert_misses()),
         HitRate(model.expert_hits(), model.expert_misses()), FormatBytes(model.expert_paged_in_bytes())});
  }
  if (rows.size() > 1) PrintSection(rows, 2);
}

// A row for each layer of each open mixture, with a cell for each expert.
void PrintExpertMaps(const v1::ListModelsResponse& list) {
  for (const v1::Model& model : list.models()) {
    Table rows = {{model.name(), "EXPERTS: G on the GPU, # in RAM, . on disk"}};
    for (int index = 0; index < model.layers_size(); ++index) {
      const v1::LayerResidency& layer = model.layers(index);
      if (layer.experts() == 0) continue;
      std::string cells(layer.experts(), '.');
      for (const int32_t expert : layer.ram_experts()) cells.at(expert) = '#';
      for (const int32_t expert : layer.gpu_experts()) cells.at(expert) = 'G';
      rows.push_back({Format("  layer {}", index), cells});
    }
    if (rows.size() == 1) continue;
    std::cout << '\n';
    PrintTable(rows);
  }
}

void PrintReport(const v1::GetMemoryResponse& report) {
  if (report.history_size() > 0) {
    Table rows = {{"SECONDS AGO", "USED", "IN FORCE", "RESIDENT"}};
    for (const v1::MemorySample& sample : report.history()) {
      rows.push_back({Format("{:.0f}", SecondsAgo(sample.time_seconds())), FormatBytes(sample.used_bytes()),
                      FormatBytes(sample.limit_bytes()), FormatBytes(sample.process_resident_bytes())});
    }
    PrintSection(rows, 0);
  }
  std::ranges::for_each(report.devices(), PrintDevice);
  if (!report.models().empty()) {
    Table rows = {{"MODEL", "DEVICE", "RESIDENT", "PAGED IN", "EVICTED"}};
    for (const v1::ModelMemory& model : report.models()) {
      rows.push_back({model.model(), model.device(), FormatBytes(model.resident_bytes()),
                      FormatBytes(model.paged_in_bytes()), FormatBytes(model.evicted_bytes())});
    }
    PrintSection(rows, 2);
  }
  PrintExperts(report);
  Table rows = {{"CACHE", "USED", "CAPACITY", "ENTRIES", "HITS", "MISSES", "EVICTIONS"}};
  for (const v1::CacheMemory& cache : report.caches()) {
    rows.push_back({cache.cache(), FormatBytes(cache.bytes()), FormatBytes(cache.capacity_bytes())});
    for (const int64_t count : {cache.entries(), cache.hits(), cache.misses(), cache.evictions()})
      rows.back().push_back(std::to_string(count));
  }
  PrintSection(rows, 1);
  PrintSummary(report);
}

void AddMemory(CLI::App& app, const GlobalOptions& global) {
  CLI::App* command = app.add_subcommand("memory", "Show who holds what");
  CLI::Option* watch = command->add_flag("--watch", "Show it again and again");
  const CLI::Option* interval = command->add_option("--interval", "Between reports")
                                    ->option_text("TIME")
                                    ->default_str("1s")
                                    ->needs(watch);
  const CLI::Option* history = command->add_flag("--history", "Add the last ten minutes")->excludes(watch);
  const CLI::Option* reset = command->add_flag("--reset", "First restart the report's counters and peaks");
  const CLI::Option* experts = command->add_flag("--experts", "Add a map of which experts are resident");
  command->callback([&global, watch, interval, history, reset, experts] {
    const Client client = global.Connect();
    if (global.json && experts->count() > 0)
      FailArgument("--experts draws a map; `ballast top --json` has each layer's resident experts");
    if (reset->count() > 0) client.ResetCounters();
    const auto print = [&](const v1::GetMemoryResponse& report) {
      if (watch->count() > 0 && !global.json)
        std::cout << (isatty(STDOUT_FILENO) != 0 ? "\033[H\033[J" : "\n");
      if (global.json) {
        PrintJson(report);
      } else {
        PrintReport(report);
        if (experts->count() > 0) PrintExpertMaps(client.List(/*with_layers=*/true));
      }
      return !std::cout.flush().fail();
    };
    if (watch->count() > 0) {
      client.WatchMemory(ParseDuration(interval->as<std::string>()), print);
    } else {
      print(client.Memory(history->count() > 0));
    }
  });
}

void AddTrim(CLI::App& app, const GlobalOptions& global) {
  CLI::App* command = app.add_subcommand("trim", "Drop cold cache entries, and trim the allocators");
  const CLI::Option* aggressive =
      command->add_flag("--aggressive", "Also drop every cache entry and all idle weights");
  command->callback([&global, aggressive] {
    const v1::TrimResponse reply = global.Connect().Trim(aggressive->count() > 0);
    if (global.json) {
      PrintJson(reply);
    } else {
      std::cout << Format("released {}\n", FormatBytes(reply.released_bytes()));
    }
  });
}

v1::DeviceMemory FindDevice(const v1::GetMemoryResponse& report, const std::string& name) {
  const DeviceChoice choice = DeviceChoice::Parse(name);
  std::vector<std::string_view> names;
  for (const v1::DeviceMemory& device : report.devices()) {
    if (choice.Admits(device.device())) return device;
    if (device.type() != "disk") names.push_back(device.device());
  }
  FailArgument("{} is not one of the daemon's devices: {}", Quoted(name), Joined(names));
}

void AddBudget(CLI::App& app, const GlobalOptions& global) {
  CLI::App* command =
      app.add_subcommand("budget", "Show or change the budget and the GC threshold, until the daemon stops");
  const CLI::Option* size = command->add_option("SIZE", "As for ballastd --memory");
  const CLI::Option* threshold =
      command->add_option("--gc-threshold", "As for ballastd")->option_text("auto|SIZE|0");
  const CLI::Option* device = command->add_option("--device", "Whose budget: cpu, or a GPU's")
                                  ->option_text("cuda:N")
                                  ->default_str("cpu");
  command->callback([&global, size, threshold, device] {
    const Client client = global.Connect();
    const v1::GetMemoryResponse before = client.Memory();
    const v1::DeviceMemory memory = FindDevice(before, device->as<std::string>());
    const int64_t whole = memory.has_gpu() ? memory.gpu().total_bytes() : before.host().capacity_bytes();
    const int64_t budget = size->empty() ? memory.budget_bytes() : ParseBytes(size->as<std::string>(), whole);
    const std::optional<int64_t> bytes =
        threshold->empty() ? std::nullopt : ParseBytesOrAuto(threshold->as<std::string>(), budget);
    if (!size->empty()) client.SetBudget(budget, memory.device());
    if (!threshold->empty()) client.SetGcThreshold(bytes);
    const int64_t gc = client.Memory().gc_threshold_bytes();
    std::cout << (global.json ? Format("{{\"budget_bytes\":{},\"gc_threshold_bytes\":{}}}\n", budget, gc)
                              : Format("the budget is {}, and the GC threshold {}\n", FormatBytes(budget),
                                       gc == 0 ? "is off" : FormatBytes(gc)));
  });
}

}  // namespace

void AddMemoryCommands(CLI::App& app, const GlobalOptions& global) {
  AddMemory(app, global);
  AddTrim(app, global);
  AddBudget(app, global);
}

}  // namespace ballast
