#include "core/tasks/model_details.h"

namespace ballast {

ModelDetails DetailsOf(const Model& model) {
  const ModelDescription& description = model.description();
  const Network& network = model.network();
  const bool has_base = model.base() != nullptr && !model.base()->embedded_adapter();
  const Model& own = has_base ? *model.adapter() : model;
  const ModelOptions& options = own.options();
  ModelDetails details{.listing = {.name = model.name(),
                                   .version = model.folder().version,
                                   .path = model.folder().path,
                                   .state = ModelListing::State::kLoaded,
                                   .resident_bytes = own.weights().ResidentBytes(),
                                   .device = model.device_name()},
                       .architecture = std::string(description.architecture()),
                       .base = has_base ? model.base()->name() : "",
                       .kind = model.kind(),
                       .has_tokenizer = model.tokenizer() != nullptr,
                       .tokenizer_problem = model.tokenizer_problem(),
                       .dtype = own.description().dtype_name,
                       .state_dtype = model.layout().kv_dtype(),
                       .parameters = own.description().parameters,
                       .weight_bytes = own.description().weight_bytes,
                       .layers = std::ssize(network.layers),
                       .hidden = network.hidden,
                       .vocabulary = network.vocabulary,
                       .context = model.context(),
                       .max_batch = options.max_batch,
                       .offload = options.offload,
                       .pinned = options.pinned,
                       .resident = options.resident};
  if (options.idle_timeout)
    details.idle_timeout_seconds = std::chrono::duration<double>(*options.idle_timeout).count();
  if (model.kind() != ModelKind::kProgram) details.listing.task = network.task;
  details.listing.dtype = details.dtype;
  details.notes = description.conventions().notes;
  details.chats = !model.chat().source.empty();
  if (model.kind() == ModelKind::kProgram) {
    details.inputs = model.runnable().inputs();
    details.outputs = model.runnable().outputs();
  } else if (model.kind() == ModelKind::kEncoder) {
    details.embedding_width = model.pooling().DefaultWidth(network.hidden);
    details.labels = model.scoring().labels;
    for (const auto& [name, text] : model.pooling().prompts) details.prompts.push_back(name);
  } else {
    details.state_bytes_per_sequence = model.layout().bytes_per_sequence();
    details.state_bytes_per_token = model.layout().bytes_per_token();
  }
  return details;
}

}  // namespace ballast
