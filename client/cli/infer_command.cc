#include <algorithm>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/tensor_files.h"
#include "client/cli/timings_view.h"
#include "core/os/draft_file.h"
#include "core/os/file.h"

namespace ballast {
namespace {

using Json = nlohmann::json;

class InputReader {
 public:
  InputReader(const v1::ModelDetails& model, v1::InferRequest& request) : model_(model), request_(request) {}

  // NAME=FILE or NAME=JSON; with no name, the model's only input, or a JSON object of several.
  void Read(const std::string& argument) {
    const size_t equals = argument.starts_with('{') ? std::string::npos : argument.find('=');
    const bool named = equals != std::string::npos && !IdentifyFile(argument);
    const std::string name = named ? argument.substr(0, equals) : "";
    const std::string value = named ? argument.substr(equals + 1) : argument;
    const bool literal =
        value.starts_with('[') || value.starts_with('{') || (!IdentifyFile(value) && Json::accept(value));
    const std::string content = literal ? value : ReadWholeFile(value);
    const std::string source = literal ? Quoted(argument) : value;
    if (value.ends_with(".npy") || content.starts_with('\x93')) {
      Add(name, ReadNpy(content, source));
      return;
    }
    Json json;
    try {
      json = Json::parse(content);
    } catch (const Json::exception& error) {
      const std::string_view what = error.what();
      FailArgument("{} is neither .npy nor JSON in UTF-8: {}", source, what.substr(what.find("] ") + 2, 200));
    }
    if (named || !json.is_object()) {
      Add(name, FromJson(json, TypeOf(name), source));
      return;
    }
    for (const auto& [key, member] : json.items())
      Add(key, FromJson(member, TypeOf(key), Format("{}: {}", source, Quoted(key))));
  }

 private:
  std::string Resolve(const std::string& name) const {
    if (!name.empty()) return name;
    const auto required = std::ranges::count(model_.inputs(), false, &v1::TensorForm::optional);
    if (model_.inputs().empty() || required > 1)
      FailArgument("the model has {} inputs, so write each as NAME=VALUE", model_.inputs_size());
    return model_.inputs(0).name();
  }

  ElementType TypeOf(const std::string& name) const {
    const auto form = std::ranges::find(model_.inputs(), Resolve(name), &v1::TensorForm::name);
    return ParseDatatype(form == model_.inputs().end() ? "" : form->datatype())
        .value_or(ElementType::kUnknown);
  }

  void Add(const std::string& name, TensorData data) {
    v1::Tensor& tensor = *request_.add_inputs();
    tensor.set_name(Resolve(name));
    tensor.set_datatype(TraitsOf(data.type).datatype);
    tensor.mutable_shape()->Assign(data.shape.begin(), data.shape.end());
    tensor.set_data(std::move(data.bytes));
  }

  const v1::ModelDetails& model_;
  v1::InferRequest& request_;
};

Json ToObject(const std::vector<TensorData>& outputs) {
  Json object = Json::object();
  for (const TensorData& output : outputs) object[output.name] = ToJsonValue(output);
  return object;
}

void Save(const std::vector<TensorData>& outputs, const Path& target) {
  if (target.extension() == ".json") {
    WriteFileAtomically(target, ToObject(outputs).dump() + "\n", DraftFile::kShared);
  } else if (target.extension() == ".npy") {
    if (outputs.size() != 1)
      FailArgument("there are {} outputs, and a .npy file holds one; give a folder, or choose with --only",
                   outputs.size());
    WriteFileAtomically(target, WriteNpy(outputs[0]), DraftFile::kShared);
  } else {
    std::filesystem::create_directories(target);
    for (const TensorData& output : outputs) {
      std::string name = output.name;
      std::ranges::replace(name, '/', '_');
      WriteFileAtomically(target / (name + ".npy"), WriteNpy(output), DraftFile::kShared);
    }
  }
}

void PrintOutputs(const std::vector<TensorData>& outputs) {
  constexpr int64_t kMostShown = 8;
  std::vector<std::vector<std::string>> rows = {{"OUTPUT", "TYPE", "SHAPE", "VALUES"}};
  for (const TensorData& output : outputs) {
    const int64_t shown = std::min(ElementCount(output.shape), kMostShown);
    std::string values =
        ToJsonValue({"", output.type, {shown}, output.bytes.substr(0, shown * SizeOf(output.type))}).dump();
    std::ranges::replace(values, ',', ' ');
    rows.push_back(
        {output.name, std::string(TraitsOf(output.type).datatype), FormatShape(output.shape),
         values.substr(1, values.size() - 2) + (shown < ElementCount(output.shape) ? " ..." : "")});
  }
  PrintTable(rows);
}

}  // namespace

void AddInferCommand(CLI::App& app, const GlobalOptions& global) {
  const auto request = std::make_shared<v1::InferRequest>();
  CLI::App* command =
      app.add_subcommand("infer", "Run an exported program or TorchScript on .npy or JSON tensors");
  command->add_option("NAME", *request->mutable_model())->required();
  const CLI::Option* target =
      command
          ->add_option("-o,--output",
                       "Save the outputs: in a .json or a .npy file, or as .npy files in a folder")
          ->option_text("PATH");
  command->add_option("--only", "Only this output; repeatable")
      ->option_text("NAME")
      ->take_all()
      ->each([request](const std::string& name) { request->add_outputs(name); });
  command->allow_extras()->usage("ballast infer [OPTIONS] NAME [INPUT=]FILE|JSON...");
  command->callback([&global, request, command, target] {
    const Client client = global.Connect();
    const v1::ShowModelResponse model = client.Show(request->model());
    InputReader reader(model.details(), *request);
    for (const std::string& argument : Positionals(*command)) reader.Read(argument);
    v1::InferResponse reply = client.Infer(*request);
    std::vector<TensorData> outputs;
    for (v1::Tensor& tensor : *reply.mutable_outputs()) {
      outputs.push_back({tensor.name(),
                         ReadDatatype(tensor.datatype(), tensor.name()),
                         {tensor.shape().begin(), tensor.shape().end()},
                         std::move(*tensor.mutable_data())});
      outputs.back().Check();
    }
    if (!target->empty()) Save(outputs, target->as<std::string>());
    if (global.json) {
      std::cout << ToObject(outputs) << '\n';
    } else {
      PrintOutputs(outputs);
    }
    PrintTimings(global, reply);
  });
}

}  // namespace ballast
