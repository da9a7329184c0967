#include "client/cli/top_view.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <ranges>

#include "client/cli/output.h"
#include "client/cli/timings_view.h"
#include "core/base/format.h"
#include "core/base/units.h"
#include "core/base/utf8.h"

namespace ballast {
namespace {

// Each has a character as well as a colour, so that it reads without the colour.
struct Ink {
  std::string_view name;
  std::string_view cell;
  int colour;  // Of the terminal's 256.
};

constexpr std::array<Ink, 10> kPurposes = {{{"runtime", "▒", 245},
                                            {"weights", "█", 33},
                                            {"activations", "▓", 214},
                                            {"state", "▚", 170},
                                            {"cache", "▞", 41},
                                            {"requests", "▌", 203},
                                            {"metadata", "▐", 144},
                                            {"staging", "▄", 80},
                                            {"gradients", "▀", 220},
                                            {"optimizer", "▖", 135}}};
constexpr Ink kFree = {"free", "·", 240};
constexpr Ink kOnGpu = {"GPU", "█", 41};
constexpr Ink kInRam = {"RAM", "▒", 33};
constexpr Ink kOnDisk = {"disk", "·", 240};
constexpr int kHeading = 250;
constexpr int kAlarm = 203;

// A line that stops at its width.
class Line {
 public:
  Line(int columns, bool colour) : left_(columns), colour_(colour) {}

  int left() const { return left_; }
  const std::string& text() const { return text_; }

  Line& Add(std::string_view text, int colour = -1) {
    const bool coloured = colour_ && colour >= 0 && !text.empty();
    if (coloured) text_ += Format("\033[38;5;{}m", colour);
    const std::string part = CutToCells(Printable(text), left_);
    left_ -= static_cast<int>(CellsOf(part));
    text_ += part + (coloured ? "\033[0m" : "");
    return *this;
  }

  Line& Fill(const Ink& ink, int64_t cells) {
    std::string run;
    while (cells-- > 0) run += ink.cell;
    return Add(run, ink.colour);
  }

 private:
  int left_;
  bool colour_;
  std::string text_;
};

class Screen {
 public:
  Screen(const TopSample& before, const TopSample& now, int columns, bool colour)
      : before_(before), now_(now), columns_(columns), colour_(colour) {}

  std::vector<std::string> Draw(const std::string& server, int rows) {
    const v1::GetMemoryResponse& memory = now_.memory;
    NewLine()
        .Add(Format("ballast at {}", server))
        .Add(Format("   resident {}, peak {}", FormatBytes(memory.process_resident_bytes()),
                    FormatBytes(memory.process_peak_resident_bytes())),
             kHeading);
    DrawRates();
    DrawRequests(rows);
    for (const v1::DeviceMemory& device : memory.devices()) {
      if (device.type() != "disk" || device.total().used_bytes() > 0) DrawDevice(device);
    }
    DrawModels(rows);
    std::vector<std::string> text(std::min<size_t>(lines_.size(), rows));
    for (size_t i = 0; i < text.size(); ++i) text[i] = lines_[i].text();
    return text;
  }

 private:
  Line& NewLine() { return lines_.emplace_back(columns_, colour_); }

  // A reset of the counters shows as nothing.
  template <typename Figure>
  double Rate(const Figure& figure) const {
    const double seconds = now_.seconds - before_.seconds;
    return seconds <= 0
               ? 0
               : static_cast<double>(std::max<int64_t>(figure(now_.memory) - figure(before_.memory), 0)) /
                     seconds;
  }

  template <typename Figure>
  std::string ByteRate(const Figure& figure) const {
    return FormatBytes(static_cast<int64_t>(Rate(figure))) + "/s";
  }

  static int64_t Sum(const auto& items, const auto& figure) {
    return std::transform_reduce(items.begin(), items.end(), int64_t{0}, std::plus(), figure);
  }

  void DrawRates() {
    const v1::GetMemoryResponse& memory = now_.memory;
    NewLine().Add(Format("{:.1f} requests/s   {:.1f} tokens/s   {} queued   {} conversations",
                         Rate([](const auto& report) { return report.serving().requests(); }),
                         Rate([](const auto& report) { return report.serving().generated_tokens(); }),
                         memory.serving().queued(), memory.conversations()));
    Line& line = NewLine().Add("cache hits:");
    for (const v1::CacheMemory& cache : memory.caches()) {
      line.Add(Format(" {} {} in {}  ", cache.cache(), HitRate(cache.hits(), cache.misses()),
                      FormatBytes(cache.bytes())));
    }
  }

  static std::string ProgressOf(const v1::RequestReport& request) {
    const auto bar = [](int64_t done, int64_t all) {
      return Format("{} {}/{}", Bar(done, all, 6), done, all);
    };
    if (request.phase() == v1::REQUEST_PHASE_QUEUED) return "queued";
    if (request.phase() == v1::REQUEST_PHASE_DECODE)
      return Format("decode {} tokens", request.generated_tokens());
    if (request.phase() == v1::REQUEST_PHASE_TUNING)
      return request.steps() == 0 ? "tuning" : "tuning " + bar(request.step(), request.steps());
    if (request.prompt_tokens() == 0) return "running";  // A program has no tokens.
    return "prefill " + bar(request.prompt_tokens_done(), request.prompt_tokens());
  }

  // They take up to a quarter of the window.
  void DrawRequests(int rows) {
    const v1::GetMemoryResponse& memory = now_.memory;
    const int64_t name_cells = std::clamp(columns_ - 64, 8, 32);
    const auto draw_row = [&](std::string_view name, std::string_view progress,
                              const std::array<std::string, 4>& times, int colour) {
      NewLine().Add(Format("{} {:<27}{:>9}{:>9}{:>9}{:>9}", NameCell(name, name_cells), progress, times[0],
                           times[1], times[2], times[3]),
                    colour);
    };
    if (!memory.requests().empty()) {
      NewLine();
      NewLine().Add(Format("{} running   {:.1f} prompt tokens/s", memory.serving().running(),
                           Rate([](const auto& report) { return report.serving().prompt_tokens(); })));
      draw_row("REQUEST", "PROGRESS", {"QUEUED", "PAGING", "PREFILL", "DECODE"}, kHeading);
    }
    for (const v1::RequestReport& request : memory.requests() | std::views::take(std::max(rows / 4 - 3, 1))) {
      const v1::Timings& timings = request.timings();
      draw_row(request.model(), ProgressOf(request),
               {FormatSeconds(timings.queued_seconds()), FormatSeconds(timings.paging_seconds()),
                FormatSeconds(timings.prefill_seconds()), FormatSeconds(timings.decode_seconds())},
               -1);
    }
    DrawAdvice();
  }

  // For a running request, or else for the one that ended last.
  void DrawAdvice() {
    const v1::GetMemoryResponse& memory = now_.memory;
    const auto draw = [&](const v1::RequestReport& request) {
      const v1::PagingAdvice& advice = request.timings().paging_advice();
      const auto device = std::ranges::find(memory.devices(), advice.device(), &v1::DeviceMemory::device);
      if (device == memory.devices().end() || device->budget_bytes() >= advice.budget_bytes()) return false;
      NewLine().Add(
          Format("PAGING: {} {}MiB would end it for {}", advice.device() == "cpu" ? "--memory" : "--vram",
                 advice.budget_bytes() / kMiB, request.model()),
          kAlarm);
      return true;
    };
    for (const v1::RequestReport& request : memory.requests()) {
      if (draw(request)) return;
    }
    if (!memory.finished_requests().empty()) draw(memory.finished_requests(0));
  }

  // The end of a long name says more than its organization.
  static std::string NameCell(std::string_view name, int64_t cells) {
    const std::string cut =
        CutToCells(Printable(CellsOf(name) > cells ? name.substr(name.find('/') + 1) : name), cells);
    return cut + std::string(cells - CellsOf(cut), ' ');
  }

  void DrawDevice(const v1::DeviceMemory& device) {
    const auto total = [&](const v1::GetMemoryResponse& report) {
      const auto found = std::ranges::find(report.devices(), device.device(), &v1::DeviceMemory::device);
      return found == report.devices().end() ? v1::MemoryAccount() : found->total();
    };
    NewLine();
    Line& title =
        NewLine().Add(Format("{}  {} of {}", device.device(), FormatBytes(device.total().used_bytes()),
                             FormatBytes(device.budget_bytes())));
    if (device.has_gpu() ? device.gpu().under_pressure()
                         : device.type() == "cpu" && now_.memory.host().under_pressure())
      title.Add(Format("  PRESSURE: held to {}", FormatBytes(device.limit_bytes())), kAlarm);
    title.Add(
        Format("   +{}  -{}", ByteRate([&](const auto& report) { return total(report).allocated_bytes(); }),
               ByteRate([&](const auto& report) { return total(report).freed_bytes(); })),
        kHeading);

    Line bar(columns_, colour_);
    std::vector<Line> legend = {{columns_, colour_}};
    const int64_t whole = std::max({device.budget_bytes(), device.total().used_bytes(), int64_t{1}});
    int64_t sum = 0;
    for (const Ink& ink : kPurposes) {
      const auto purpose = std::ranges::find(device.purposes(), ink.name, &v1::PurposeMemory::purpose);
      const int64_t used = purpose == device.purposes().end() ? 0 : purpose->account().used_bytes();
      if (used == 0) continue;
      sum += used;
      bar.Fill(ink, std::llround(static_cast<double>(sum) / static_cast<double>(whole) * columns_) -
                        (columns_ - bar.left()));
      const std::string entry = Format(" {} {}  ", ink.name, FormatBytes(used));
      if (legend.back().left() < std::ssize(entry) - 1) legend.emplace_back(columns_, colour_);
      legend.back().Fill(ink, 1).Add(entry);
    }
    lines_.push_back(bar.Fill(kFree, bar.left()));
    lines_.insert(lines_.end(), legend.begin(), legend.end());
  }

  // A cell for each layer, or for each few. The cells of a model that is partly here and partly there are
  // dealt out by carrying each one's remainder over, so that the row as a whole has the true shares.
  // Experts are left to a row of their own.
  static void DrawLayers(const v1::Model& model, Line& line) {
    const int count = model.layers_size();
    const int cells = std::min(count, line.left());
    std::array<int64_t, 3> owed{};
    for (int cell = 0; cell < cells; ++cell) {
      int64_t bytes = 0;
      for (int index = cell * count / cells; index < (cell + 1) * count / cells; ++index) {
        const v1::LayerResidency& layer = model.layers(index);
        const int64_t dense = layer.bytes() - layer.experts() * layer.bytes_per_expert();
        const int64_t on_gpu = layer.gpu_bytes() - layer.gpu_experts_size() * layer.bytes_per_expert();
        const int64_t in_ram = layer.ram_bytes() - layer.ram_experts_size() * layer.bytes_per_expert();
        bytes += dense;
        owed[0] += on_gpu;
        owed[1] += in_ram;
        owed[2] += dense - on_gpu - in_ram;
      }
      auto* most = std::ranges::max_element(owed);
      *most -= bytes;
      line.Fill(std::array{kOnGpu, kInRam, kOnDisk}[most - owed.begin()], 1);
    }
  }

  // The same map of each layer's experts, in which a cell's height is the share of them that is resident.
  static void DrawExperts(const v1::Model& model, Line& line) {
    constexpr std::array<std::string_view, 8> kHeights = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const int count = model.layers_size();
    const int cells = std::min(count, line.left());
    for (int cell = 0; cell < cells; ++cell) {
      int64_t experts = 0;
      int64_t resident = 0;
      for (int index = cell * count / cells; index < (cell + 1) * count / cells; ++index) {
        experts += model.layers(index).experts();
        resident += ResidentExperts(model, model.layers(index));
      }
      if (experts == 0) {
        line.Add(" ");
      } else if (resident == 0) {
        line.Fill(kOnDisk, 1);
      } else {
        // Only a whole layer is drawn at the full height.
        const int64_t height = resident == experts ? 8 : std::max<int64_t>(8 * resident / experts, 1);
        line.Add(kHeights[height - 1], (model.device() == "cpu" ? kInRam : kOnGpu).colour);
      }
    }
  }

  // Those on the device that the model computes on.
  static int64_t ResidentExperts(const v1::Model& model, const v1::LayerResidency& layer) {
    return model.device() == "cpu" ? layer.ram_experts_size() : layer.gpu_experts_size();
  }

  static int64_t ExpertsOf(const v1::Model& model) {
    return Sum(model.layers(), std::mem_fn(&v1::LayerResidency::experts));
  }

  using PagingFigure = int64_t (v1::ModelMemory::*)() const;

  static int64_t FigureOf(const v1::GetMemoryResponse& report, const v1::Model& model, PagingFigure figure) {
    return Sum(report.models(), [&](const v1::ModelMemory& row) {
      return row.model() == model.name() && row.device() == model.device() ? (row.*figure)() : 0;
    });
  }

  // Since the last frame, or since the start if the model has been idle.
  std::string ExpertHits(const v1::Model& model) const {
    int64_t hits = FigureOf(now_.memory, model, &v1::ModelMemory::expert_hits);
    int64_t misses = FigureOf(now_.memory, model, &v1::ModelMemory::expert_misses);
    const int64_t new_hits = hits - FigureOf(before_.memory, model, &v1::ModelMemory::expert_hits);
    const int64_t new_misses = misses - FigureOf(before_.memory, model, &v1::ModelMemory::expert_misses);
    if (new_hits >= 0 && new_misses >= 0 && new_hits + new_misses > 0) {
      hits = new_hits;
      misses = new_misses;
    }
    return HitRate(hits, misses);
  }

  // A narrow window keeps its room for the layers.
  std::string EncodingCell(std::string_view text) const {
    constexpr int kLeastColumns = 90;
    return columns_ < kLeastColumns ? "" : Format(" {:<9}", text);
  }

  void DrawModel(const v1::Model& model, int64_t name_cells) {
    const std::string paging = ByteRate([&](const v1::GetMemoryResponse& report) {
      return FigureOf(report, model, &v1::ModelMemory::paged_in_bytes);
    });
    Line& line = NewLine().Add(NameCell(model.name(), name_cells));
    line.Add(Format(" {:<6}{} {:>10} {:>12}  ", model.device(), EncodingCell(model.dtype()),
                    FormatBytes(model.resident_bytes()), paging));
    const int before_map = columns_ - line.left();
    DrawLayers(model, line);
    if (ExpertsOf(model) == 0) return;
    const int64_t resident =
        Sum(model.layers(), [&](const auto& layer) { return ResidentExperts(model, layer); });
    const std::string label =
        Format("  experts {} of {}, hits {}", resident, ExpertsOf(model), ExpertHits(model));
    DrawExperts(model, NewLine().Add(Format("{:<{}}", label, before_map), kHeading));
  }

  void DrawModels(int rows) {
    std::vector<const v1::Model*> open;
    int64_t name_cells = 5;
    for (const v1::Model& model : now_.models.models()) {
      if (model.state() != v1::MODEL_STATE_LOADED) continue;
      open.push_back(&model);
      name_cells = std::max(name_cells, std::min<int64_t>(CellsOf(model.name()), columns_ / 4));
    }
    std::ranges::stable_sort(open, std::greater(), &v1::Model::resident_bytes);
    NewLine();
    Line& heading = NewLine().Add(Format("{:<{}} {:<6}{} {:>10} {:>12}  ", "MODEL", name_cells, "DEVICE",
                                         EncodingCell("ENCODING"), "RESIDENT", "PAGING IN"),
                                  kHeading);
    for (const Ink& ink : {kOnGpu, kInRam, kOnDisk})
      heading.Fill(ink, 1).Add(Format(" {} ", ink.name), kHeading);

    int64_t drawn = 0;
    for (const v1::Model* model : open) {
      const int64_t needed = ExpertsOf(*model) > 0 ? 2 : 1;
      if (std::ssize(lines_) + needed >= rows) break;
      DrawModel(*model, name_cells);
      ++drawn;
    }
    const auto is_own_name = [](const v1::Model& model) { return model.alias_of().empty(); };
    if (const int64_t others = std::ranges::count_if(now_.models.models(), is_own_name) - drawn; others > 0)
      NewLine().Add(Format("and {} more", others), kHeading);
  }

  const TopSample& before_;
  const TopSample& now_;
  const int columns_;
  const bool colour_;
  std::vector<Line> lines_;
};

}  // namespace

std::vector<std::string> DrawTop(const std::string& server, const TopSample& before, const TopSample& now,
                                 int columns, int rows, bool colour) {
  return Screen(before, now, columns, colour).Draw(server, rows);
}

}  // namespace ballast
