#include "server/stats/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "core/os/process.h"

namespace ballast {
namespace {

using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

double Seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

// Collects families. Each Add() is to the one declared last.
class Scrape {
 public:
  void Declare(MetricType type, std::string name, std::string help) {
    families_.push_back({.name = std::move(name), .help = std::move(help), .type = type});
  }

  template <typename Number>
  void Add(Labels labels, const Number& value) {
    prometheus::ClientMetric& metric = Series(std::move(labels));
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  void Add(Labels labels, const Histogram& histogram) {
    prometheus::ClientMetric::Histogram& out = Series(std::move(labels)).histogram;
    out.sample_sum = Seconds(histogram.sum);
    for (size_t i = 0; i < histogram.buckets.size(); ++i) {
      out.sample_count += histogram.buckets[i];
      out.bucket.push_back({out.sample_count, i < Histogram::kBounds.size()
                                                  ? Histogram::kBounds[i]
                                                  : std::numeric_limits<double>::infinity()});
    }
  }

  // Declares a family of one series.
  template <typename Number>
  void Single(MetricType type, const char* name, const char* help, const Number& value) {
    Declare(type, name, help);
    Add({}, value);
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::ClientMetric& Series(Labels labels) {
    prometheus::ClientMetric& metric = families_.back().metric.emplace_back();
    metric.label = std::move(labels);
    return metric;
  }

  std::vector<prometheus::MetricFamily> families_;
};

void AddMemory(const MemoryReport& report, Scrape& scrape) {
  scrape.Declare(MetricType::Gauge, "ballast_memory_budget_bytes", "The budget that the daemon was given.");
  for (const DeviceMemory& device : report.devices)
    scrape.Add({{"device", device.budget.name}}, device.budget.bytes);
  scrape.Declare(MetricType::Gauge, "ballast_memory_limit_bytes",
                 "The budget in force, which pressure lowers.");
  for (const DeviceMemory& device : report.devices)
    scrape.Add({{"device", device.budget.name}}, device.limit());
  scrape.Declare(MetricType::Gauge, "ballast_memory_pressure_ratio",
                 "How full a GPU is, or the host or its fullest cgroup without the page cache.");
  for (const auto& [device, upkeep] : report.upkeep)
    scrape.Add({{"device", report.devices[device].budget.name}}, upkeep.pressure_ratio);
  scrape.Declare(MetricType::Gauge, "ballast_memory_peak_bytes", "The most that the ledger has held.");
  for (const DeviceMemory& device : report.devices)
    scrape.Add({{"device", device.budget.name}}, device.ledger.total().peak);

  const auto by_purpose = [&](MetricType type, const char* name, const char* help, auto figure) {
    scrape.Declare(type, name, help);
    for (const DeviceMemory& device : report.devices) {
      for (size_t i = 0; i < kPurposeNames.size(); ++i) {
        scrape.Add({{"device", device.budget.name}, {"purpose", std::string(kPurposeNames[i])}},
                   std::invoke(figure, device.ledger.accounts()[i]));
      }
    }
  };
  by_purpose(MetricType::Gauge, "ballast_memory_used_bytes", "Bytes charged now.", &Account::used);
  by_purpose(MetricType::Counter, "ballast_memory_allocated_bytes_total", "Bytes ever charged.",
             &Account::allocated);
  by_purpose(MetricType::Counter, "ballast_memory_freed_bytes_total", "Bytes ever released.",
             &Account::freed);

  const auto by_model = [&](MetricType type, const char* name, const char* help,
                            int64_t ModelPaging::* figure) {
    scrape.Declare(type, name, help);
    for (const ModelPaging& model : report.models) {
      scrape.Add({{"model", model.model}, {"device", report.devices[model.device].budget.name}},
                 model.*figure);
    }
  };
  by_model(MetricType::Gauge, "ballast_model_resident_bytes", "A model's weights in memory.",
           &ModelPaging::resident);
  by_model(MetricType::Counter, "ballast_paged_in_bytes_total", "Weights brought into memory.",
           &ModelPaging::paged_in);
  by_model(MetricType::Counter, "ballast_evicted_bytes_total", "Weights that have left memory.",
           &ModelPaging::evicted);
}

// A mixture's experts are counted on the one device that it computes on, which may change from load to load.
void AddExperts(const MemoryReport& report, Scrape& scrape) {
  const auto by_mixture = [&](const char* name, const char* help, int64_t ModelPaging::* figure) {
    std::map<std::string, int64_t> sums;
    for (const ModelPaging& row : report.models) {
      if (row.experts > 0 || row.expert_hits + row.expert_misses > 0) sums[row.model] += row.*figure;
    }
    scrape.Declare(MetricType::Counter, name, help);
    for (const auto& [model, sum] : sums) scrape.Add({{"model", model}}, sum);
  };
  by_mixture("ballast_expert_hits_total", "Experts that a step needed and that were resident.",
             &ModelPaging::expert_hits);
  by_mixture("ballast_expert_misses_total", "Experts that a step needed and had to read.",
             &ModelPaging::expert_misses);
}

void AddGpus(const MemoryReport& report, Scrape& scrape) {
  const auto by_gpu = [&](MetricType type, const char* name, const char* help,
                          int64_t (*figure)(const GpuReport&)) {
    scrape.Declare(type, name, help);
    for (const GpuReport& gpu : report.gpus)
      scrape.Add({{"device", report.devices[gpu.device].budget.name}}, figure(gpu));
  };
  by_gpu(MetricType::Gauge, "ballast_gpu_context_bytes",
         "What the daemon holds on a GPU outside the allocator.",
         [](const GpuReport& gpu) { return gpu.driver.context; });
  by_gpu(MetricType::Gauge, "ballast_gpu_allocated_bytes", "What the allocator has handed out.",
         [](const GpuReport& gpu) { return gpu.allocator.allocated; });
  by_gpu(MetricType::Gauge, "ballast_gpu_reserved_bytes", "What the allocator has taken from the driver.",
         [](const GpuReport& gpu) { return gpu.allocator.reserved; });
  by_gpu(MetricType::Gauge, "ballast_gpu_peak_reserved_bytes", "The most that it has taken.",
         [](const GpuReport& gpu) { return gpu.allocator.peak_reserved; });
  by_gpu(MetricType::Counter, "ballast_gpu_out_of_memory_total",
         "Times that the driver has refused memory that the budget allowed.",
         [](const GpuReport& gpu) { return gpu.out_of_memory; });
}

void AddUpkeep(const MemoryReport& report, Scrape& scrape) {
  const auto by_reason = [&](const char* name, const char* help, Counter GcCount::* figure) {
    scrape.Declare(MetricType::Counter, name, help);
    for (const auto& [device, upkeep] : report.upkeep) {
      for (size_t i = 0; i < kGcReasonNames.size(); ++i)
        scrape.Add(
            {{"device", report.devices[device].budget.name}, {"reason", std::string(kGcReasonNames[i])}},
            upkeep.gc[i].*figure);
    }
  };
  by_reason("ballast_gc_runs_total", "Trims of the allocators.", &GcCount::runs);
  by_reason("ballast_gc_released_bytes_total", "What they gave back.", &GcCount::released_bytes);

  const auto by_cache = [&](MetricType type, const char* name, const char* help,
                            Counter CacheStats::* figure) {
    scrape.Declare(type, name, help);
    for (size_t i = 0; i < kCacheNames.size(); ++i)
      scrape.Add({{"cache", std::string(kCacheNames[i])}}, report.caches[i].*figure);
  };
  by_cache(MetricType::Gauge, "ballast_cache_bytes", "The memory that a cache holds.", &CacheStats::bytes);
  by_cache(MetricType::Counter, "ballast_cache_hits_total", "Lookups that found something.",
           &CacheStats::hits);
  by_cache(MetricType::Counter, "ballast_cache_misses_total", "Lookups that found nothing.",
           &CacheStats::misses);
  by_cache(MetricType::Counter, "ballast_cache_evictions_total", "Entries that have left memory.",
           &CacheStats::evictions);

  scrape.Single(MetricType::Gauge, "ballast_conversations", "Conversations that can be continued.",
                report.conversations);
  scrape.Single(MetricType::Counter, "ballast_steps_total", "Passes over a model's weights.", report.steps);
  scrape.Single(MetricType::Counter, "ballast_step_requests_total",
                "Requests in those steps; over their number, the batch size.", report.batched_jobs);
  scrape.Single(MetricType::Counter, "ballast_preemptions_total",
                "Times that a running sequence's state was spilled or dropped to make room.",
                report.preemptions);
}

void AddRequests(const RequestStats::ByModel& models, Scrape& scrape) {
  scrape.Declare(MetricType::Counter, "ballast_requests_total",
                 "Inference requests that have ended, by gRPC status.");
  for (const auto& [model, stats] : models) {
    for (const auto& [code, count] : stats.by_code)
      scrape.Add({{"model", model}, {"code", std::string(code)}}, count);
  }
  const auto by_model = [&](MetricType type, const char* name, const char* help, auto figure) {
    scrape.Declare(type, name, help);
    for (const auto& [model, stats] : models) scrape.Add({{"model", model}}, stats.*figure);
  };
  by_model(MetricType::Histogram, "ballast_request_duration_seconds", "From a request's arrival to its end.",
           &ModelStats::duration);
  by_model(MetricType::Histogram, "ballast_time_to_first_token_seconds",
           "From a request's arrival to its first token.", &ModelStats::first_token);
  by_model(MetricType::Counter, "ballast_generated_tokens_total", "Tokens generated.",
           &ModelStats::generated_tokens);
  by_model(MetricType::Gauge, "ballast_queued_requests", "Requests that have not started.",
           &ModelStats::queued);
  by_model(MetricType::Gauge, "ballast_running_requests",
           "Requests that have started and not ended, tuning included.", &ModelStats::running);
  by_model(MetricType::Counter, "ballast_prompt_tokens_total",
           "Tokens of prompts and other inputs that have been computed.", &ModelStats::prompt_tokens);
  by_model(MetricType::Counter, "ballast_draft_tokens_total", "Guessed tokens that steps have checked.",
           &ModelStats::drafted_tokens);
  by_model(MetricType::Counter, "ballast_draft_accepted_total", "Guessed tokens that were right.",
           &ModelStats::accepted_tokens);
  by_model(MetricType::Gauge, "ballast_tuning_steps_left",
           "Steps that the tuning of a model has yet to take.", &ModelStats::tuning_steps_left);
}

void AddProcess(const MemoryReport& report, Scrape& scrape) {
  const ProcessUsage usage = ReadProcessUsage();
  scrape.Single(MetricType::Gauge, "process_resident_memory_bytes", "The resident size.",
                report.resident_bytes);
  scrape.Single(MetricType::Gauge, "ballast_process_peak_resident_bytes",
                "The kernel's peak resident size, VmHWM.", report.peak_resident_bytes);
  scrape.Single(MetricType::Gauge, "process_virtual_memory_bytes",
                "The address space in use, mapped files included.", usage.virtual_bytes);
  scrape.Single(MetricType::Counter, "process_cpu_seconds_total", "CPU time, user and system.",
                usage.cpu_seconds);
  scrape.Single(MetricType::Gauge, "process_open_fds", "Open file descriptors.", usage.descriptors);
  scrape.Single(MetricType::Gauge, "process_max_fds", "The limit on file descriptors.",
                usage.descriptor_limit);
  scrape.Single(MetricType::Gauge, "process_threads", "Threads.", usage.threads);
  scrape.Single(MetricType::Gauge, "process_start_time_seconds", "When the process started, since 1970.",
                usage.start_seconds);
}

}  // namespace

std::string RenderMetrics(const MemoryReport& memory, const RequestStats::ByModel& requests) {
  Scrape scrape;
  AddMemory(memory, scrape);
  AddExperts(memory, scrape);
  AddGpus(memory, scrape);
  AddUpkeep(memory, scrape);
  AddRequests(requests, scrape);
  AddProcess(memory, scrape);
  return scrape.Text();
}

}  // namespace ballast
