#include <CLI/CLI.hpp>

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/output.h"

namespace ballast {
namespace {

std::vector<std::string> Row(const std::string& name, const v1::MemoryAccount& account) {
  return {name, FormatBytes(account.used_bytes()), FormatBytes(account.peak_bytes()),
          FormatBytes(account.allocated_bytes()), FormatBytes(account.freed_bytes())};
}

void PrintReport(const v1::GetMemoryResponse& report) {
  for (const v1::DeviceMemory& device : report.devices()) {
    std::vector<std::vector<std::string>> rows = {
        {Format("{}, budget {}", device.device(), FormatBytes(device.budget_bytes())), "USED", "PEAK",
         "ALLOCATED", "FREED"}};
    for (const v1::PurposeMemory& purpose : device.purposes()) {
      if (purpose.account().allocated_bytes() > 0)
        rows.push_back(Row("  " + purpose.purpose(), purpose.account()));
    }
    rows.push_back(Row("  total", device.total()));
    PrintTable(rows, 1);
    std::cout << '\n';
  }
  if (!report.models().empty()) {
    std::vector<std::vector<std::string>> rows = {{"MODEL", "DEVICE", "RESIDENT", "PAGED IN", "EVICTED"}};
    for (const v1::ModelMemory& model : report.models()) {
      rows.push_back({model.model(), model.device(), FormatBytes(model.resident_bytes()),
                      FormatBytes(model.paged_in_bytes()), FormatBytes(model.evicted_bytes())});
    }
    PrintTable(rows, 2);
    std::cout << '\n';
  }
  std::cout << Format("the kernel's figures: {} resident, {} at the peak\n",
                      FormatBytes(report.process_resident_bytes()),
                      FormatBytes(report.process_peak_resident_bytes()));
}

}  // namespace

void AddMemoryCommands(CLI::App& app, const GlobalOptions& global) {
  app.add_subcommand("memory", "Show who holds what")->callback([&global] {
    const v1::GetMemoryResponse report = global.Connect().Memory();
    global.json ? PrintJson(report) : PrintReport(report);
  });
}

}  // namespace ballast
