#include "server/api/ballast/memory_service.h"

#include <algorithm>
#include <map>

#include "core/base/arithmetic.h"
#include "core/base/utf8.h"
#include "server/api/ballast/engine_methods.h"
#include "server/api/ballast/request_reports.h"

namespace ballast {
namespace {

void AddTo(v1::MemoryAccount& out, const Account& account) {
  out.set_used_bytes(out.used_bytes() + account.used());
  out.set_peak_bytes(out.peak_bytes() + account.peak);
  out.set_allocated_bytes(out.allocated_bytes() + account.allocated);
  out.set_freed_bytes(out.freed_bytes() + account.freed);
}

void AddDevices(const MemoryReport& report, v1::GetMemoryResponse& reply) {
  std::map<std::string, v1::DeviceTypeMemory*> types;
  for (const DeviceMemory& device : report.devices) {
    v1::DeviceMemory& out = *reply.add_devices();
    out.set_device(device.budget.name);
    out.set_type(device.budget.name.substr(0, device.budget.name.find(':')));
    out.set_budget_bytes(device.budget.bytes);
    out.set_limit_bytes(device.limit());
    out.set_committed_bytes(device.committed_total());
    AddTo(*out.mutable_total(), device.ledger.total());
    for (size_t i = 0; i < kPurposeNames.size(); ++i) {
      v1::PurposeMemory& purpose = *out.add_purposes();
      purpose.set_purpose(kPurposeNames[i]);
      AddTo(*purpose.mutable_account(), device.ledger.accounts()[i]);
    }
    v1::DeviceTypeMemory*& type = types[out.type()];
    if (type == nullptr) type = reply.add_device_types();
    type->set_type(out.type());
    type->set_budget_bytes(type->budget_bytes() + device.budget.bytes);
    AddTo(*type->mutable_total(), device.ledger.total());
  }
  for (const ModelPaging& model : report.models) {
    v1::ModelMemory& out = *reply.add_models();
    out.set_model(model.model);
    out.set_device(report.devices[model.device].budget.name);
    out.set_resident_bytes(model.resident);
    out.set_paged_in_bytes(model.paged_in);
    out.set_evicted_bytes(model.evicted);
    out.set_expert_hits(model.expert_hits);
    out.set_expert_misses(model.expert_misses);
    out.set_expert_paged_in_bytes(model.expert_paged_in);
    out.set_experts(model.experts);
    out.set_resident_experts(model.resident_experts);
  }
}

void AddGpus(const MemoryReport& report, v1::GetMemoryResponse& reply) {
  for (const GpuReport& gpu : report.gpus) {
    v1::GpuMemory& out = *reply.mutable_devices(gpu.device)->mutable_gpu();
    out.set_product(RepairUtf8(gpu.product));
    out.set_total_bytes(gpu.driver.pool.capacity);
    out.set_free_bytes(gpu.driver.pool.capacity - gpu.driver.pool.used);
    out.set_context_bytes(gpu.driver.context);
    out.set_allocated_bytes(gpu.allocator.allocated);
    out.set_reserved_bytes(gpu.allocator.reserved);
    out.set_peak_allocated_bytes(gpu.allocator.peak_allocated);
    out.set_peak_reserved_bytes(gpu.allocator.peak_reserved);
    out.set_pressure_ratio(report.upkeep.at(gpu.device).pressure_ratio);
    out.set_under_pressure(report.upkeep.at(gpu.device).under_pressure);
    out.set_out_of_memory_errors(gpu.out_of_memory);
  }
}

void AddCachesAndGc(const MemoryReport& report, v1::GetMemoryResponse& reply) {
  for (size_t i = 0; i < kCacheNames.size(); ++i) {
    const CacheStats& stats = report.caches[i];
    v1::CacheMemory& out = *reply.add_caches();
    out.set_cache(kCacheNames[i]);
    out.set_capacity_bytes(stats.capacity);
    out.set_bytes(stats.bytes);
    out.set_entries(stats.entries);
    out.set_hits(stats.hits);
    out.set_misses(stats.misses);
    out.set_evictions(stats.evictions);
  }
  reply.set_conversations(report.conversations);
  for (const auto& [device, upkeep] : report.upkeep) {
    for (size_t i = 0; i < kGcReasonNames.size(); ++i) {
      v1::GcCount& out = *reply.add_gc();
      out.set_device(report.devices[device].budget.name);
      out.set_reason(kGcReasonNames[i]);
      out.set_runs(upkeep.gc[i].runs);
      out.set_released_bytes(upkeep.gc[i].released_bytes);
    }
  }
  reply.set_gc_threshold_bytes(report.gc_threshold);
}

v1::GetMemoryResponse ToProto(const MemoryReport& report, bool with_history) {
  v1::GetMemoryResponse reply;
  AddDevices(report, reply);
  AddGpus(report, reply);
  AddCachesAndGc(report, reply);
  reply.set_process_resident_bytes(report.resident_bytes);
  reply.set_process_peak_resident_bytes(report.peak_resident_bytes);
  v1::HostMemory& host = *reply.mutable_host();
  host.set_total_bytes(report.host.total_bytes);
  host.set_free_bytes(report.host.free_bytes);
  host.set_capacity_bytes(report.host.capacity_bytes);
  host.set_pressure_ratio(report.upkeep.at(kHost).pressure_ratio);
  host.set_under_pressure(report.upkeep.at(kHost).under_pressure);
  for (const std::string& gpu : report.host.gpus) host.add_gpus(RepairUtf8(gpu));
  if (!with_history) return reply;
  for (const MemorySample& sample : report.history) {
    v1::MemorySample& out = *reply.add_history();
    out.set_time_seconds(SecondsSince1970(sample.time));
    out.set_used_bytes(sample.used);
    out.set_limit_bytes(sample.limit);
    out.set_process_resident_bytes(sample.resident);
  }
  return reply;
}

void ResetCounters(Engine& engine, v1::ResetCountersRequest& /*in*/, const ExchangePtr& exchange) {
  engine.ResetCounters();
  exchange->SendAndFinish(v1::ResetCountersResponse());
}

void Trim(Engine& engine, v1::TrimRequest& in, const ExchangePtr& exchange) {
  engine.Trim(in.aggressive(), exchange, [exchange](int64_t released) {
    v1::TrimResponse reply;
    reply.set_released_bytes(released);
    exchange->Send(reply);
  });
}

void SetBudget(Engine& engine, v1::SetBudgetRequest& in, const ExchangePtr& exchange) {
  if (in.budget_bytes() <= 0 || in.budget_bytes() > kSaturated)
    FailArgument("a budget of {} bytes makes no sense", in.budget_bytes());
  engine.SetBudget(in.device().empty() ? "cpu" : in.device(), in.budget_bytes(),
                   exchange->ThenSend(v1::SetBudgetResponse::default_instance()));
}

void SetGcThreshold(Engine& engine, v1::SetGcThresholdRequest& in, const ExchangePtr& exchange) {
  engine.SetGcThreshold(If(in.has_threshold_bytes(), in.threshold_bytes()),
                        exchange->ThenSend(v1::SetGcThresholdResponse::default_instance()));
}

}  // namespace

void FillResidency(const LayerResidency& layer, v1::LayerResidency& out) {
  out.set_bytes(layer.bytes);
  out.set_ram_bytes(layer.in_ram);
  out.set_gpu_bytes(layer.on_gpu);
  out.set_experts(std::ssize(layer.experts));
  out.set_bytes_per_expert(layer.expert_bytes);
  for (int32_t expert = 0; expert < out.experts(); ++expert) {
    if (layer.experts[expert] == kHost) {
      out.add_ram_experts(expert);
    } else if (layer.experts[expert] != kDisk) {
      out.add_gpu_experts(expert);
    }
  }
}

MemoryService::MemoryService(MethodTable& methods, Engine& engine, const RequestStats& stats)
    : engine_(engine), stats_(stats), thread_([this](const std::stop_token& stop) { SendReports(stop); }) {
  methods.Add<v1::GetMemoryRequest>(kBallastService, "GetMemory",
                                    {.access = Access::kInference, .outlasts_drain = true},
                                    [this](const auto& request, const ExchangePtr& exchange) {
                                      exchange->SendAndFinish(*Report(request->history()));
                                    });
  AddEngineMethod(methods, engine, "ResetCounters", {}, ResetCounters);
  AddEngineMethod(methods, engine, "Trim", {}, Trim);
  AddEngineMethod(methods, engine, "SetBudget", {}, SetBudget);
  AddEngineMethod(methods, engine, "SetGcThreshold", {}, SetGcThreshold);
  methods.Add<v1::WatchMemoryRequest>(
      kBallastService, "WatchMemory", kQuery, [this](const auto& request, const ExchangePtr& exchange) {
        Watch(exchange, request->has_interval_seconds() ? request->interval_seconds() : 1);
      });
}

std::unique_ptr<google::protobuf::Message> MemoryService::Report(bool with_history) const {
  auto reply = std::make_unique<v1::GetMemoryResponse>(ToProto(engine_.Report(), with_history));
  AddRequestReports(stats_, *reply);
  return reply;
}

void MemoryService::Watch(const ExchangePtr& exchange, double interval_seconds) {
  const bool sensible = interval_seconds >= 0.05 && interval_seconds <= 3600;
  if (!sensible)
    FailArgument("the interval is {} seconds, but it must be from 0.05 to 3600", interval_seconds);
  exchange->HoldBody({});
  const std::scoped_lock lock(mutex_);
  if (stopped_) throw StoppingError();
  watchers_.push_back(
      {exchange, std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(interval_seconds)),
       Clock::now()});
  joined_.notify_one();
}

void MemoryService::SendReports(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    watchers_.remove_if([](const Watcher& watcher) { return watcher.exchange->Cancelled(); });
    const Clock::time_point now = Clock::now();
    Clock::time_point next = now + std::chrono::hours(1);
    for (Watcher& watcher : watchers_) {
      if (watcher.due <= now) {
        // One that has not read the last report misses this one.
        if (!watcher.exchange->Backlogged()) watcher.exchange->Send(*Report(false));
        watcher.due = now + watcher.interval;
      }
      next = std::min(next, watcher.due);
    }
    joined_.wait_until(lock, stop, next,
                       [this, known = watchers_.size()] { return watchers_.size() != known; });
  }
}

void MemoryService::Stop() {
  const std::scoped_lock lock(mutex_);
  stopped_ = true;
  for (const Watcher& watcher : watchers_) watcher.exchange->Finish(StoppingError());
  watchers_.clear();
}

}  // namespace ballast
