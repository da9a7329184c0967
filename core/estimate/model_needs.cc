#include "core/estimate/model_needs.h"

#include <algorithm>
#include <set>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/catalog/exported/program_inputs.h"
#include "core/catalog/weight_layouts.h"
#include "core/cpu/cpu_setup.h"
#include "core/cpu/cpu_step_room.h"
#include "core/estimate/footprint.h"
#include "core/estimate/gpu_step_room.h"
#include "core/estimate/program_room.h"
#include "core/memory/allowances.h"
#include "core/os/anonymous_buffer.h"
#include "core/os/mapped_file.h"
#include "core/state/prefix_reuse.h"
#include "core/weights/plane_buffer.h"

namespace ballast {
namespace {

constexpr int64_t kUsualLength = 2048;
constexpr int64_t kLargestBatch = 4096;
constexpr int64_t kMostInStep = 64;

// For each token of the vocabulary, while the tokenizer is open; reading it takes half as much again. GPT-2's
// has one merge a token and takes 63, and later generators' have two. Encoders' mostly have none.
constexpr int64_t kGeneratorTokenBytes = 104;
constexpr int64_t kEncoderTokenBytes = 64;

// Ranges of files, as the pager would hold them.
class PageCount {
 public:
  PageCount(bool exact, int64_t derived_bytes) : exact_(exact), derived_bytes_(derived_bytes) {}

  // A null file is the derived one, which is not written yet.
  void Add(const File* file, int64_t offset, int64_t bytes) {
    if (exact_) {
      bytes_ += bytes;
      return;
    }
    const int64_t size = file == nullptr ? derived_bytes_ : file->size();
    for (int64_t page = offset / kPageBytes; page * kPageBytes < offset + bytes; ++page) {
      if (pages_.emplace(file, page).second) bytes_ += std::min(kPageBytes, size - page * kPageBytes);
    }
  }

  int64_t bytes() const { return bytes_; }

 private:
  const bool exact_;  // A GPU has no pages.
  const int64_t derived_bytes_;
  std::set<std::pair<const File*, int64_t>> pages_;
  int64_t bytes_ = 0;
};

}  // namespace

int64_t ExpectedRuntimeBytes(int threads, bool gpu) {
  constexpr int64_t kLibraries = 29 * kMiB;
  // The CUDA build of LibTorch, its driver, and the page-locked rings.
  constexpr int64_t kWithGpu = 892 * kMiB;
  return (gpu ? kWithGpu : kLibraries) + RoundUp(threads * 128 * kKiB, kMiB);
}

ModelNeeds::ModelNeeds(const ModelDescription& model, const Workload& workload, const Deployment& daemon)
    : ModelNeeds(model, LayOutWeights("", model, daemon.vram > 0), workload, daemon) {}

ModelNeeds::ModelNeeds(const ModelDescription& model, const WeightLayout& layout, const Workload& workload,
                       const Deployment& daemon)
    : batch(workload.batch.value_or(1)),
      experts(model, layout, daemon.vram > 0),
      model_(model),
      daemon_(daemon) {
  if (model.script() != nullptr)
    FailFile("TorchScript has no shapes to estimate by; export the model with torch.export");
  if (model.adapter() != nullptr)
    FailFile("it is an adapter of {}; estimate its base, {}, and add that", FormatBytes(model.weight_bytes),
             Quoted(model.options.base.empty() ? model.adapter()->trained_on : model.options.base));
  if (batch < 1 || batch > kLargestBatch)
    FailArgument("the batch is {}, but it must be from 1 to {}", batch, kLargestBatch);
  if (workload.length.value_or(1) < 1 || workload.length.value_or(1) > kSaturated)
    FailArgument("the length is {}, but it must be above 0", *workload.length);
  if (workload.constrained && (model.program() != nullptr || !model.network().generates()))
    FailArgument("only a generator's answers can be constrained");
  AddWeights(layout);
  if (model.program() != nullptr) {
    AddProgram(workload);
  } else {
    length = workload.length.value_or(
        std::min(model.context(),
                 model.network().generates() ? kUsualLength : model.conventions().pooling.longest_text));
    if (length > model.context())
      FailArgument("a length of {} is past the model's context of {} tokens", length, model.context());
    if (model.network().generates()) {
      AddGeneration();
      if (workload.constrained) AddGrammar();
    } else {
      AddEmbedding();
    }
  }
  activations = (on_gpu() ? gpu_step_ : roomy_step_) - pinned_in_step_;
}

void ModelNeeds::AddWeights(const WeightLayout& layout) {
  const auto& conversion = model_.as_network().conversion;
  const int64_t derived = conversion ? conversion->file_bytes() : 0;
  PageCount all(on_gpu(), derived);
  PageCount staying(on_gpu(), derived);
  const auto add = [&](const std::string& name, const File* file, int64_t offset, int64_t bytes, bool table) {
    const bool stays = model_.options.pinned ||
                       std::ranges::any_of(model_.options.resident, [&](const std::string& pattern) {
                         return MatchesWeight(pattern, name);
                       });
    if (table && (on_gpu() || !stays)) return;  // Its rows are read, not paged.
    all.Add(file, offset, bytes);
    if (stays) staying.Add(file, offset, bytes);
  };
  for (size_t i = 0; i < model_.network().weights.size(); ++i) {
    const WeightSpec& spec = model_.network().weights[i];
    if (spec.use == WeightUse::kExperts) continue;
    const Matrix& matrix = layout.weights[i].matrix;
    const int64_t copied = CopiedBytes(spec, {.bytes = matrix.bytes(), .encoding = matrix.encoding});
    copied_ += copied;
    if (copied > 0) continue;
    for (const Matrix::Range& range : matrix.ranges) {
      add(spec.name, range.file.get(), range.offset, range.rows * matrix.row_bytes(),
          spec.use == WeightUse::kTable);
      for (const Plane& plane : range.planes)
        add(spec.name, plane.file.get(), plane.offset, plane.bytes(), false);
    }
  }
  if (const Program* program = model_.program()) {
    for (const ProgramStorage& storage : program->storages)
      copied_ += storage.small() ? RoundUp(storage.bytes, 256) : 0;
    for (const WeightReading& use : program->uses)
      add(program->weights[use.weight].name, program->file.get(), use.offset, use.bytes(),
          use.by_rows && program->nodes[use.node].kind == Node::Kind::kLookup);
  }
  paged = all.bytes() + experts.slot_bytes;
  staying_ = staying.bytes() + experts.staying_bytes;
  const int64_t tokenizer =
      model_.conventions().tokenizer
          ? model_.network().vocabulary *
                (model_.network().generates() ? kGeneratorTokenBytes : kEncoderTokenBytes)
          : 0;
  held_ = model_.bytes() + model_.expert_held_bytes() + copied_ + tokenizer +
          PlaneBuffer::HeldBytes(layout, on_gpu());
  opening_ = std::max(model_.reading_bytes + (conversion ? conversion->working_bytes() : 0), tokenizer / 2);
}

StateLayout ModelNeeds::Layout() const {
  return model_.layout(on_gpu() ? StateLayout::Form::kGpu : StateLayout::Form::kCpu);
}

std::pair<int64_t, int64_t> ModelNeeds::StepBytes(const StepSize& size) const {
  const PlacedNetwork placed{model_.network(), Layout(), model_.gpu_dtype(),
                             model_.as_network().expanded_weights};
  StepRoom room =
      on_gpu() ? GpuStepRoom(placed, size, kFirstGpu, placed.gpu_dtype) : CpuStepRoom(placed, size);
  return {room[kHost], room[kFirstGpu]};
}

void ModelNeeds::AddSteps(const StepSize& least, const StepSize& most) {
  std::tie(least_step_, gpu_least_step_) = StepBytes(least);
  std::tie(step_, gpu_step_) = StepBytes(most);
  roomy_step_ = settled_step_ = step_;
}

void ModelNeeds::AddGeneration() {
  const StateLayout layout = Layout();
  const int64_t tokens = length + 1;
  AddSteps({std::min(length, kStepTokens), 1, tokens},
           {std::min(batch * length, kStepTokens), std::min(batch, kMostInStep), tokens});
  if (experts.count > 0 && !on_gpu()) {
    const int64_t decoding = std::min(batch, kMostInStep);
    settled_step_ = StepBytes({decoding, decoding, tokens}).first;
    roomy_step_ = std::max(step_, StepBytes({std::min(length, kLongestStepTokens), 1, tokens}).first);
  }
  requests_ = batch;
  own_ = SequenceBytes(layout, tokens, false) + kReplyCopies * length * (8 + kTextBytesPerToken);
  request_bytes = 8 * length;
  state = SaturatingMul(batch, layout.PeakBytes(tokens, kStepTokens));
}

void ModelNeeds::AddGrammar() {
  constexpr int64_t kUsualTokenBytes = 4;
  const int64_t vocabulary = model_.network().vocabulary;
  held_ += GrammarVocabularyBytes(vocabulary) + GrammarWorkingBytes(vocabulary);
  own_ += MaskRoom(vocabulary, length * kUsualTokenBytes * kMaskBytesPerTextByte);
}

void ModelNeeds::AddEmbedding() {
  const StepSize size{std::min(batch * length, std::max(length, kStepTokens))};
  AddSteps(size, size);
  // Its input's lists grow by doubling.
  const Network& network = model_.network();
  const SentencePooling& pooling = model_.conventions().pooling;
  const int64_t scored = ScoresTokens(network.task) ? length : 1;
  own_ = kReplyCopies * 4 * batch * (pooling.Width(network.hidden) + 2 * scored * network.labels() + 1) +
         pooling.WorkingBytes(network.hidden) + 18 * batch * length;
  request_bytes = 8 * batch * length;
}

void ModelNeeds::AddProgram(const Workload& workload) {
  const Program& program = *model_.program();
  symbols = ChooseSymbols(program, workload.batch, workload.length);
  const std::vector<TensorData> inputs = InputsFor(program, symbols);
  batch = inputs.empty() || inputs[0].shape.empty() ? 1 : inputs[0].shape[0];
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t at = 1; at < inputs[i].shape.size(); ++at) {
      if (program.inputs[i].form.shape[at] < 0) length = std::max(length, inputs[i].shape[at]);
    }
  }
  if (workload.batch.value_or(batch) != batch)
    FailArgument("the model was exported for a batch of {} alone", batch);
  const ProgramRoom room(program, symbols, daemon_.threads);
  step_ = least_step_ = on_gpu() ? room.bytes_beside_gpu() : room.host_bytes();
  if (!on_gpu()) least_step_ = room.least_host_bytes();
  roomy_step_ = settled_step_ = step_;
  gpu_step_ = gpu_least_step_ = room.gpu_bytes();
  pinned_in_step_ = room.whole_weights;
  own_ = kReplyCopies * room.outputs;
  request_bytes = room.inputs + kKiB;
}

int64_t ModelNeeds::Runtime(int64_t budget) const {
  return daemon_.runtime_bytes + (model_.program() != nullptr ? daemon_.torch_bytes : 0) +
         Allowances(budget).headroom;
}

int64_t ModelNeeds::Standing(int64_t budget) const {
  const Allowances allowances(
      budget, {.max_request_bytes = std::max(Allowances(budget).max_request_bytes, request_bytes)});
  return Runtime(budget) + Allowances::kWindowBytes + allowances.admission() + (on_gpu() ? 0 : staying_);
}

int64_t ModelNeeds::LeastBudget() const {
  const int64_t unspilled = on_gpu() ? 0 : std::max<int64_t>(state / requests_ - daemon_.disk, 0);
  const int64_t working = held_ + std::max(opening_, least_step_ + own_ + unspilled);
  // By default a request may be a 32nd of the budget. One past that default's cap needs the flag anyway.
  const int64_t for_request =
      request_bytes <= Allowances(kSaturated).max_request_bytes ? 32 * request_bytes : 0;
  return SmallestBudget([&](int64_t budget) {
    const int64_t least_working = Allowances(budget).working + (staying_ > 0 ? held_ : 0);
    return std::max(Standing(budget) + std::max(working, least_working), for_request);
  });
}

TuningBudgets ModelNeeds::Tuning(const TuningShape& shape) const {
  const CpuSetup cpu{daemon_.threads, daemon_.bf16};
  const TuningRoom pack(model_, shape, cpu, on_gpu(), PackTokens(batch, length), length);
  const int64_t fixed =
      daemon_.torch_bytes + held_ + kBytesPerTunedParameter * shape.parameters + kTuningCodeBytes;
  const int64_t smallest = SmallestBudget(
      [&](int64_t budget) { return Standing(budget) + fixed + pack.host_bytes() + kLeastWorkingBytes; });
  const int64_t peak = Runtime(smallest) + fixed + pack.host_bytes() + (on_gpu() ? 0 : paged);
  const int64_t whole = std::max(smallest, RoundUp(peak, kMiB));
  if (!on_gpu()) return {smallest, whole};
  const int64_t gpu = HeldOnGpu();
  return {smallest, whole, gpu + staying_ + pack.tensors + kLeastWorkingBytes,
          gpu + paged + pack.tensors + kLeastWorkingBytes};
}

int64_t ModelNeeds::Cached(int64_t budget) const {
  if (state == 0 || on_gpu()) return 0;
  const int64_t capacity = std::max<int64_t>(budget - Standing(budget), 0) / kRoomPerCacheByte;
  return PrefixReuse::BytesOnlyCached(Layout(), batch, length, kStepTokens, capacity);
}

int64_t ModelNeeds::BudgetToKeep(int64_t weights, int64_t step) const {
  // Weights use the room that is set aside for requests while none does.
  const int64_t in_flight = requests_ * (Allowances::BytesForBody(request_bytes) + Allowances::kCallBytes);
  const int64_t beside_step = held_ + requests_ * own_ + state + Cached(kSaturated);
  const int64_t peak = beside_step + step - pinned_in_step_ + in_flight + weights;
  return SmallestBudget([&](int64_t budget) {
    // Dense weights that all fit simply stay in the room for streaming, but experts are never kept there.
    const int64_t streaming = weights > DenseBytes() ? Allowances(budget).streaming() : 0;
    return std::max(
        {LeastBudget(), Standing(budget) + beside_step + step_, Runtime(budget) + peak + streaming});
  });
}

int64_t ModelNeeds::ResidentBudget() const {
  return on_gpu() ? LeastBudget() : BudgetToKeep(paged, roomy_step_);
}

int64_t ModelNeeds::BudgetForExperts(double share) const {
  const int64_t kept =
      std::max(static_cast<int64_t>(share * static_cast<double>(experts.slot_bytes)), experts.staying_bytes);
  if (on_gpu()) return RoundUp(std::max(LeastVram(), ResidentVram() - experts.slot_bytes + kept), kMiB);
  return BudgetToKeep(DenseBytes() + kept, settled_step_);
}

Placement ModelNeeds::Place(int64_t memory, int64_t vram) const {
  Placement placement{.runs = memory >= LeastBudget() && (!on_gpu() || vram >= LeastVram())};
  if (!placement.runs) return placement;
  const auto fitting = [](int64_t wanted, int64_t room) { return std::clamp<int64_t>(room, 0, wanted); };
  // State takes memory before weights do, and weights that do not all fit leave a window to stream through.
  const int64_t keepable =
      staying_ + static_cast<int64_t>(static_cast<double>(paged - staying_) * (1 - model_.options.offload));
  if (on_gpu()) {
    const int64_t room = vram - HeldOnGpu() - gpu_step_;
    placement.state_on_gpu = fitting(state, room - staying_);
    placement.weights_on_gpu = fitting(keepable, room - placement.state_on_gpu);
  }
  const int64_t always = held_ + requests_ * own_;
  placement.state_in_ram =
      fitting(state - placement.state_on_gpu, memory - Standing(memory) - always - step_);
  placement.state_on_disk = state - placement.state_on_gpu - placement.state_in_ram;
  const int64_t room = memory - Runtime(memory) - always - settled_step_ - placement.state_in_ram -
                       Cached(memory) - Allowances(memory).streaming();
  if (on_gpu()) {
    placement.weights_in_ram = fitting(paged - placement.weights_on_gpu, room);
  } else {
    int64_t least = staying_;
    if (memory >= BudgetForExperts(0)) least = DenseBytes() + experts.staying_bytes;
    if (memory >= ResidentBudget()) least = paged;
    placement.weights_in_ram = fitting(keepable, std::max(room, least));
  }
  placement.weights_from_disk = paged - placement.weights_on_gpu - placement.weights_in_ram;
  if (experts.count > 0) {
    // Dense weights stay before any expert does that no option keeps.
    const int64_t kept = on_gpu() ? placement.weights_on_gpu : placement.weights_in_ram;
    const int64_t kept_experts = std::max(kept - DenseBytes(), experts.staying_bytes);
    placement.resident_expert_share =
        static_cast<double>(kept_experts) / static_cast<double>(experts.slot_bytes);
    placement.streamed_dense_bytes = DenseBytes() - (kept - kept_experts);
  }
  return placement;
}

}  // namespace ballast
