#include "ballast/v1/ballast.pb.h"
#include "core/base/utf8.h"
#include "server/api/ballast/engine_methods.h"
#include "server/api/ballast/request_reports.h"
#include "server/api/ballast/services.h"

namespace ballast {
namespace {

TuneSettings SettingsOf(const v1::TuneRequest& in) {
  TuneSettings settings{.alpha = If(in.has_alpha(), in.alpha()),
                        .targets = {in.targets().begin(), in.targets().end()},
                        .steps = If(in.has_steps(), in.steps()),
                        .micro_batch = If(in.has_micro_batch(), in.micro_batch()),
                        .length = If(in.has_seq_len(), in.seq_len()),
                        .truncate = in.truncate(),
                        .warmup_steps = in.warmup_steps(),
                        .weight_decay = in.weight_decay(),
                        .seed = in.seed()};
  if (in.has_epochs() && in.has_steps()) FailArgument("give epochs or steps, not both");
  if (in.has_rank()) settings.rank = in.rank();
  if (in.has_epochs()) settings.epochs = in.epochs();
  if (in.has_batch()) settings.batch = in.batch();
  if (in.has_learning_rate()) settings.learning_rate = in.learning_rate();
  if (in.has_max_grad_norm()) settings.max_grad_norm = in.max_grad_norm();
  if (!in.schedule().empty()) settings.schedule = Lowercase(in.schedule());
  if (!in.precision().empty()) settings.precision = Lowercase(in.precision());
  return settings;
}

v1::TuneProgress ToProto(const TuneProgress& progress) {
  constexpr std::array kStages = {v1::TUNE_STAGE_CHECKING, v1::TUNE_STAGE_TRAINING, v1::TUNE_STAGE_STOPPED,
                                  v1::TUNE_STAGE_SERVED};
  v1::TuneProgress out;
  out.set_stage(kStages[static_cast<size_t>(progress.stage)]);
  out.set_step(progress.step);
  out.set_steps(progress.steps);
  out.set_samples(progress.samples);
  out.set_truncated_samples(progress.truncated_samples);
  out.set_trainable_parameters(progress.parameters);
  out.set_loss(progress.last.loss);
  out.set_gradient_norm(progress.last.gradient_norm);
  out.set_learning_rate(progress.last.learning_rate);
  out.set_tokens(progress.last.tokens);
  out.set_seconds(progress.last.seconds);
  out.set_micro_batch(progress.last.micro_batch);
  out.set_process_resident_bytes(progress.resident_bytes);
  out.set_budget_bytes(progress.budget);
  out.set_path(RepairUtf8(progress.path));
  return out;
}

void Tune(Engine& engine, v1::TuneRequest& in, const ExchangePtr& exchange) {
  exchange->Enqueue(in.model());
  TuneRequest request{.model = in.model(),
                      .output = in.output(),
                      .settings = SettingsOf(in),
                      .stop_after = If(in.has_stop_after(), in.stop_after()),
                      .resume = in.resume(),
                      .overwrite = in.overwrite()};

  engine.Tune(std::move(request), exchange, [exchange](const TuneProgress& progress) {
    v1::TuneProgress reply = ToProto(progress);
    *reply.mutable_timings() = TimingsMessage(exchange->timings());
    exchange->Send(reply);
  });
}

void Upload(Engine& engine, v1::UploadTuningDataRequest& in, const ExchangePtr& exchange) {
  engine.UploadTuningData(in.output(), in.offset(), std::move(*in.mutable_data()),
                          exchange->ThenSend(v1::UploadTuningDataResponse::default_instance()));
}

}  // namespace

void AddTuningService(MethodTable& methods, Engine& engine) {
  AddEngineMethod(methods, engine, "Tune", {.tunes = true}, Tune);
  AddEngineMethod(methods, engine, "UploadTuningData", {}, Upload);
}

}  // namespace ballast
