#include "core/estimate/tables/estimate.h"
#include "core/os/process.h"
#include "server/api/ballast/engine_methods.h"
#include "server/api/ballast/trial.h"

namespace ballast {
namespace {

// The daemon's own memory would be at the model's disposal.
int64_t Obtainable() { return FreeMemory() + AnonymousBytes(); }

void AnswerEstimate(Engine& engine, v1::EstimateRequest& in, const ExchangePtr& exchange) {
  engine.Inspect(in.model(), SettingsOf(in.options()), exchange,
                 [in, exchange](const ModelDescription& model, const Deployment& daemon) {
                   exchange->Send(Estimate(model, in, daemon, Obtainable()));
                 });
}

void Verify(Engine& engine, v1::VerifyModelRequest& in, const ExchangePtr& exchange) {
  struct Findings {
    v1::VerifyModelResponse reply;
    ModelKind kind{};
    int64_t vocabulary = 0;
  };
  const auto findings = std::make_shared<Findings>();
  v1::EstimateRequest question;
  if (in.has_batch()) question.set_batch(in.batch());
  if (in.has_seq_len()) question.set_seq_len(in.seq_len());
  const auto run = [&engine, in, exchange, findings](const std::optional<Error>& error) {
    if (error) throw Error(*error);
    const v1::EstimateResponse& estimate = findings->reply.estimate();
    const Workload workload =
        findings->kind == ModelKind::kProgram
            ? Workload{If(in.has_batch(), in.batch()), If(in.has_seq_len(), in.seq_len())}
            : Workload{estimate.batch(), estimate.seq_len()};
    RunTrial(engine, in.model(), findings->kind, findings->vocabulary, workload, exchange,
             [exchange, findings](const TrialResult& result) {
               findings->reply.set_measured_peak_bytes(result.peak_resident_bytes);
               findings->reply.set_seconds(std::chrono::duration<double>(result.time).count());
               exchange->Send(findings->reply);
             });
  };
  engine.Inspect(in.model(), {}, exchange->Then(run),
                 [question, findings](const ModelDescription& model, const Deployment& daemon) {
                   *findings->reply.mutable_estimate() = Estimate(model, question, daemon, Obtainable());
                   findings->kind = model.kind();
                   findings->vocabulary = model.network().vocabulary;
                 });
}

}  // namespace

void AddEstimateService(MethodTable& methods, Engine& engine) {
  AddEngineMethod(methods, engine, "Estimate", kQuery, AnswerEstimate);
  AddEngineMethod(methods, engine, "VerifyModel", {}, Verify);
}

}  // namespace ballast
