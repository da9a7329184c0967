#include "core/catalog/exported/program.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/catalog/exported/graph_reader.h"
#include "core/catalog/exported/port_names.h"
#include "core/catalog/exported/weight_uses.h"
#include "core/formats/json_stream.h"
#include "core/formats/zip_archive.h"

namespace ballast {
namespace {

constexpr int64_t kSchemaVersion = 8;
constexpr size_t kLongestGuard = 2048;  // Parsed, this much is within the runtime's headroom.

class ArchiveReader {
 public:
  ArchiveReader(const Path& path, MemoryManager& memory)
      : memory_(memory),
        archive_(path, memory),
        program_{.charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0), .file = archive_.file()} {
  }

  Program Read() && {
    if (!archive_.entries().contains("models/model.json")) {
      FailFile("{} has no models/model.json; save it with torch.export.save, from PyTorch 2.9 or later",
               path());
    }
    // Stack traces are most of the text.
    constexpr std::array<std::string_view, 1> kSkipped = {"metadata"};
    const JsonValue root = ReadJson("models/model.json", kSkipped);
    const JsonValue version = root["schema_version"]["major"];
    if (version.Int(0, kSaturated) != kSchemaVersion)
      version.Refuse(Format("but only {} is supported", kSchemaVersion));
    ReadWeights("weights");
    ReadWeights("constants");
    for (const auto& [symbol, range] : root["range_constraints"].Members()) {
      if (!symbol.starts_with('s') || !ParseInteger(symbol.substr(1))) continue;
      const int64_t least = std::max<int64_t>(range["min_val"].IntOr(0, -kSaturated, kSaturated), 0);
      // Export assumes sizes of 2 or more, and PyTorch runs a size of 1 all the same.
      program_.symbols[symbol] = {
          least == 2 ? 1 : least,
          static_cast<int64_t>(std::clamp<double>(range["max_val"].NumberOr(kSaturated), 0, kSaturated)),
          std::max<int64_t>(least, 1)};
    }
    for (const JsonValue& guard : root["guards_code"].AsList()) {
      if (guard.String().size() > kLongestGuard) continue;
      program_.charge.Grow(64 + std::ssize(guard.String()));
      program_.guards.push_back(guard.String());
    }
    const JsonValue module = root["graph_module"];
    GraphReader graph(program_, module["graph"]);
    ReadInputs(module, graph);
    ReadOutputs(module, graph.ReadNodes());
    ArrangeUses(program_);
    return std::move(program_);
  }

 private:
  const std::string& path() const { return archive_.file()->path().native(); }

  JsonValue ReadJson(const std::string& entry, std::span<const std::string_view> skipped) {
    archive_.Verify(entry);
    JsonValue json = ReadJsonWithout(skipped, *archive_.file(), archive_.OffsetOf(entry),
                                     archive_.Find(entry).bytes, Format("{}: {}", path(), entry), memory_);
    program_.reading_bytes += json.charged_bytes();
    return json;
  }

  void ReadWeights(std::string_view kind) {
    const std::string config = Format("data/{0}/model_{0}_config.json", kind);
    if (!archive_.entries().contains(config)) {
      FailFile("{} has no {}, so its {} are pickled or lost; save it again, from PyTorch 2.9 or later",
               path(), config, kind);
    }
    for (const auto& [name, entry] : ReadJson(config, {})["config"].Members()) {
      if (entry["use_pickle"].Bool()) {
        FailFile("{}: {} is pickled, and a pickle is code, so it is refused; make it a plain tensor", path(),
                 Quoted(name));
      }
      const std::string stored = Format("data/{}/{}", kind, entry["path_name"].String());
      const auto [storage, added] = storages_.try_emplace(stored, program_.storages.size());
      if (added) program_.storages.push_back({archive_.OffsetOf(stored), archive_.Find(stored).bytes});
      weights_[name] = static_cast<int32_t>(program_.weights.size());
      program_.charge.Grow(1024 + 2 * std::ssize(name));
      program_.weights.push_back(ReadWeight(name, entry, storage->second));
    }
  }

  ProgramWeight ReadWeight(const std::string& name, const JsonValue& entry, int32_t storage) const {
    const JsonValue meta = entry["tensor_meta"];
    meta["layout"].RefuseUnless("7");
    ProgramWeight weight{.name = name,
                         .storage = storage,
                         .type = ReadElementType(meta["dtype"]),
                         .storage_offset = meta["storage_offset"]["as_int"].Int(0, kSaturated),
                         .parameter = entry["is_param"].Bool(),
                         .trainable = meta["requires_grad"].Bool()};
    for (const JsonValue& size : meta["sizes"].Items())
      weight.sizes.push_back(size["as_int"].Int(0, kSaturated));
    for (const JsonValue& stride : meta["strides"].Items())
      weight.strides.push_back(stride["as_int"].Int(0, kSaturated));
    if (weight.strides.size() != weight.sizes.size())
      meta["strides"].Refuse("but one for each size is expected");
    int64_t end = weight.storage_offset + 1;
    for (size_t i = 0; i < weight.sizes.size(); ++i)
      end = std::min(end + SaturatingMul(std::max<int64_t>(weight.sizes[i] - 1, 0), weight.strides[i]),
                     kSaturated);
    if (const int64_t bytes = program_.storages[storage].bytes;
        weight.bytes() > 0 && end * SizeOf(weight.type) > bytes) {
      FailFile("{} is damaged: {} has shape {}, but its entry has only {} bytes", path(), Quoted(name),
               FormatShape(weight.sizes), bytes);
    }
    return weight;
  }

  ProgramPort MakePort(std::string name, const Operand& operand, ElementType type,
                       std::vector<SizeExpression> sizes) const {
    if (TraitsOf(type).datatype.empty())
      FailFile("{}: {} is of a type, {}, that cannot be sent", path(), Quoted(name), TraitsOf(type).name);
    ProgramPort port{{std::move(name), type}, operand, std::move(sizes)};
    for (const SizeExpression& size : port.sizes) {
      port.form.shape.push_back(size.constant().value_or(-1));
      SymbolValues least;
      SymbolValues most;
      for (const auto& [symbol, range] : program_.symbols) {
        least[symbol] = range.least;
        if (range.most < kSaturated) most[symbol] = range.most;
      }
      const auto text = [&](const SymbolValues& at) {
        return size.Evaluate(at) ? std::to_string(std::max<int64_t>(*size.Evaluate(at), 0)) : "";
      };
      port.form.sizes.push_back(size.constant() ? text({}) : Format("{}..{}", text(least), text(most)));
    }
    return port;
  }

  void ReadInputs(const JsonValue& module, GraphReader& graph) {
    const std::vector<std::string> names = InputNames(module, memory_);
    const std::vector<JsonValue> arguments = module["graph"]["inputs"].Items();
    const std::vector<JsonValue> specs = module["signature"]["input_specs"].Items();
    if (specs.size() != arguments.size())
      module["signature"]["input_specs"].Refuse("but one for each input is expected");
    for (size_t i = 0, leaf = 0; i < specs.size(); ++i) {
      const auto [kind, spec] = OnlyMember(specs[i]);
      if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
        const auto found = weights_.find(spec[kind + "_name"].String());
        if (found == weights_.end()) spec[kind + "_name"].Refuse("which is not among the archive's weights");
        graph.Bind(arguments[i], {Operand::Weight{found->second}});
        continue;
      }
      if (kind != "user_input" && kind != "constant_input")
        spec.Refuse("and such an input, which is pickled or has effects, is refused");
      if (leaf == names.size()) spec.Refuse("but forward has no more arguments");
      const std::string& name = names[leaf++];
      if (arguments[i]["as_tensor"].present()) {
        const Operand operand = graph.Define(arguments[i]);
        const ProgramValue& value = program_.values.back();
        program_.inputs.push_back(MakePort(name, operand, value.type, value.sizes));
      } else if (const JsonValue number = arguments[i]["as_sym_int"]["as_name"]; number.present()) {
        program_.inputs.push_back(MakePort(name, graph.Define(arguments[i]), ElementType::kInt64, {}));
        program_.inputs.back().number =
            ReadSize(module["graph"]["sym_int_values"][number.String()], program_);
      }
    }
  }

  // Weights and constants among them get a value, through a last node.
  void ReadOutputs(const JsonValue& module, const Operand::List& operands) {
    const std::vector<std::string> names = OutputNames(module, memory_);
    const std::vector<JsonValue> specs = module["signature"]["output_specs"].Items();
    if (specs.size() != operands.size())
      module["signature"]["output_specs"].Refuse("but one for each output is expected");
    Node last{.kind = Node::Kind::kCopy, .target = "output"};
    for (size_t i = 0, leaf = 0; i < specs.size(); ++i) {
      const JsonValue argument = specs[i]["user_output"]["arg"];
      if (!argument.present()) continue;  // What a buffer is to become, which no later request sees.
      if (leaf == names.size()) argument.Refuse("but forward has no more results");
      const std::string& name = names[leaf++];
      const std::string kind = OnlyMember(argument).first;
      if (kind == "as_none" || kind == "as_string") continue;
      ProgramValue value{kind.ends_with("int")    ? ElementType::kInt64
                         : kind.ends_with("bool") ? ElementType::kBool
                                                  : ElementType::kF64};
      if (const auto* weight = operands[i].get<Operand::Weight>()) {
        value.type = program_.weights[weight->index].type;
        for (const int64_t size : program_.weights[weight->index].sizes) value.sizes.emplace_back(size);
      } else if (const auto* own = operands[i].get<Operand::Value>(); own != nullptr && kind == "as_tensor") {
        value = program_.values[own->id];
      }
      const Operand result{Operand::Value{static_cast<ValueId>(program_.values.size())}};
      program_.outputs.push_back(MakePort(name, result, value.type, value.sizes));
      program_.values.push_back(std::move(value));
      last.operands.push_back(operands[i]);
      last.results.push_back(result);
    }
    program_.nodes.push_back(std::move(last));
  }

  MemoryManager& memory_;
  const ZipArchive archive_;
  Program program_;
  std::map<std::string, int32_t> storages_;
  std::map<std::string, int32_t> weights_;
};

}  // namespace

Program Program::Read(const Path& path, MemoryManager& memory) { return ArchiveReader(path, memory).Read(); }

const Operand* Node::Find(std::string_view name) const {
  const auto found = std::ranges::find(names, name);
  return found == names.end() || name.empty() ? nullptr : &operands[found - names.begin()];
}

int64_t ProgramValue::Bytes(const SymbolValues& symbols) const {
  int64_t bytes = SizeOf(type);
  for (const SizeExpression& size : sizes)
    bytes = SaturatingMul(bytes, std::max<int64_t>(size.Evaluate(symbols).value_or(1), 0));
  return bytes;
}

bool IsRowMajor(std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  if (sizes.size() != strides.size()) return false;
  int64_t expected = 1;
  for (size_t i = sizes.size(); i-- > 0; expected = SaturatingMul(expected, sizes[i])) {
    if (sizes[i] > 1 && strides[i] != expected) return false;
  }
  return true;
}

}  // namespace ballast
