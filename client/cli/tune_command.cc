#include <unistd.h>

#include <fstream>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/interrupts.h"
#include "client/cli/output.h"
#include "client/cli/timings_view.h"
#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

void Upload(const Client& client, const std::string& output, const std::string& file) {
  constexpr int64_t kPiece = 256 * kKiB;
  std::ifstream opened;
  if (file != "-") opened.open(file, std::ios::binary);
  std::istream& in = file == "-" ? std::cin : opened;
  if (!in) FailFile("cannot open {}: {}", file, SystemMessage(errno));
  v1::UploadTuningDataRequest piece;
  piece.set_output(output);
  for (std::string& data = *piece.mutable_data(); in; piece.set_offset(piece.offset() + std::ssize(data))) {
    data.resize(kPiece);
    data.resize(in.read(data.data(), kPiece).gcount());
    if (in.bad()) FailFile("cannot read {}: {}", file, SystemMessage(errno));
    client.UploadTuningData(piece);
  }
}

// A bar on a terminal, and else a line for each twentieth of the steps.
class TuningView {
 public:
  ~TuningView() { EndBar(); }

  void Show(const v1::TuneRequest& request, const v1::TuneProgress& progress) {
    if (progress.stage() == v1::TUNE_STAGE_TRAINING) {
      ShowStep(progress);
      return;
    }
    EndBar();
    if (progress.stage() == v1::TUNE_STAGE_CHECKING) {
      std::cerr << Format("{} samples{}, {} parameters, {} steps{}; checking the fit\n", progress.samples(),
                          progress.truncated_samples() > 0
                              ? Format(" ({} cut at --seq-len)", progress.truncated_samples())
                              : "",
                          progress.trainable_parameters(), progress.steps(),
                          progress.step() > 0 ? Format(", of which {} are done", progress.step()) : "");
    } else if (progress.stage() == v1::TUNE_STAGE_STOPPED) {
      std::cout << Format("stopped after step {}; go on with --resume\n", progress.step());
    } else {
      std::cout << Format("serving {} from {}\n", request.output(), Printable(progress.path()));
    }
  }

  void EndBar() {
    if (std::exchange(drawn_, false)) std::cerr << '\n';
  }

 private:
  void ShowStep(const v1::TuneProgress& progress) {
    const int64_t step = progress.step();
    const int64_t steps = progress.steps();
    seconds_ += progress.seconds();
    const auto left = static_cast<int64_t>(seconds_ / ++timed_ * static_cast<double>(steps - step));
    const std::string figures = Format("{}/{} loss {:.3f}, {} of {}, {}:{:02} left", step, steps,
                                       progress.loss(), FormatBytes(progress.process_resident_bytes()),
                                       FormatBytes(progress.budget_bytes()), left / 60, left % 60);
    if (isatty(STDERR_FILENO) != 0) {
      std::cerr << Format("\r{} {}\033[K", Bar(step, steps, 16), figures);
      drawn_ = true;
    } else if (step * 20 / steps > (step - 1) * 20 / steps) {
      std::cerr << figures << '\n';
    }
  }

  double seconds_ = 0;
  double timed_ = 0;
  bool drawn_ = false;
};

void AddSettings(CLI::App& command, const std::shared_ptr<v1::TuneRequest>& request) {
  using Request = v1::TuneRequest;
  const auto add = [&]<typename T>(const char* flag, void (Request::*set)(T), const char* help) {
    command.add_option_function<T>(flag, [request, set](T value) { ((*request).*set)(value); }, help);
  };
  add("--rank", &Request::set_rank, "Of the adapter. Default: 16");
  add("--alpha", &Request::set_alpha, "It counts alpha / rank times. Default: twice the rank");
  command.add_option("--target", "Modules to adapt, as in q_proj,v_proj. Default: every linear one")
      ->option_text("NAMES")
      ->take_all()
      ->delimiter(',')
      ->each([request](const std::string& name) { request->add_targets(name); });
  add("--epochs", &Request::set_epochs, "Default: 3");
  add("--steps", &Request::set_steps, "In place of --epochs");
  add("--batch", &Request::set_batch, "Samples in a step. Default: 8");
  add("--micro-batch", &Request::set_micro_batch, "The most at once. Default: as many as make 256 tokens");
  add("--seq-len", &Request::set_seq_len, "The most tokens in a sample. Default: 1024");
  command.add_flag_callback(
      "--truncate", [request] { request->set_truncate(true); },
      "Cut longer samples, rather than refuse them");
  add("--learning-rate,--lr", &Request::set_learning_rate, "Default: 0.0002");
  command.add_option("--schedule", *request->mutable_schedule(),
                     "linear, cosine or constant. Default: linear");
  add("--warmup-steps", &Request::set_warmup_steps, "Default: 0");
  add("--weight-decay", &Request::set_weight_decay, "Default: 0");
  add("--max-grad-norm", &Request::set_max_grad_norm, "0 is off. Default: 1");
  command.add_option("--precision", *request->mutable_precision(), "bf16 or f32. Default: bf16");
  add("--seed", &Request::set_seed, "Default: 0");
  add("--stop-after", &Request::set_stop_after, "Stop with a checkpoint once this many steps are done");
  command.add_flag_callback(
      "--resume", [request] { request->set_resume(true); }, "Go on from the checkpoint");
  command.add_flag_callback(
      "--overwrite", [request] { request->set_overwrite(true); },
      "Replace an adapter or a checkpoint of that name");
}

}  // namespace

void AddTuneCommand(CLI::App& app, const GlobalOptions& global) {
  const auto request = std::make_shared<v1::TuneRequest>();
  CLI::App* command = app.add_subcommand("tune", "Train a LoRA adapter, and serve it");
  command->add_option("NAME", *request->mutable_model(), "The base")->required();
  const CLI::Option* data =
      command->add_option("--data", "JSON Lines, or - for standard input")->option_text("FILE")->required();
  command->add_option("--output", *request->mutable_output(), "The adapter's name")
      ->option_text("NAME")
      ->required();
  AddSettings(*command, request);
  command->callback([&global, request, data] {
    const Client client = global.Connect();
    Upload(client, request->output(), data->as<std::string>());
    CatchInterrupts();
    TuningView view;
    const v1::TuneProgress last = client.Tune(
        *request,
        [&](const v1::TuneProgress& progress) {
          global.json ? PrintJson(progress) : view.Show(*request, progress);
          std::cout.flush();
        },
        Interrupted);
    PrintTimings(global, last);
    if (last.stage() < v1::TUNE_STAGE_STOPPED)
      Fail(ErrorCode::kCancelled, "interrupted{}", last.step() > 0 ? "; go on with --resume" : "");
  });
}

}  // namespace ballast
