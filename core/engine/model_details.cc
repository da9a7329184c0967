#include "core/engine/model_details.h"

namespace ballast {

ModelDetails DetailsOf(const Model& model) {
  const Blueprint& blueprint = model.blueprint();
  const Plan& plan = model.plan();
  const bool has_base = model.base() != nullptr && !model.base()->embedded_adapter();
  const Model& own = has_base ? *model.adapter() : model;
  const ModelOptions& options = own.options();
  ModelDetails details{.listing = {.name = model.name(),
                                   .version = model.folder().version,
                                   .path = model.folder().path,
                                   .state = ModelListing::State::kLoaded,
                                   .resident_bytes = own.placed().ResidentBytes(),
                                   .device = model.device_name()},
                       .architecture = std::string(blueprint.architecture()),
                       .base = has_base ? model.base()->name() : "",
                       .kind = model.kind(),
                       .has_tokenizer = model.tokenizer() != nullptr,
                       .tokenizer_problem = model.tokenizer_problem(),
                       .dtype = own.blueprint().dtype_name,
                       .state_dtype = model.state_layout().dtype,
                       .parameters = own.blueprint().parameters,
                       .weight_bytes = own.blueprint().weight_bytes,
                       .layers = std::ssize(plan.blocks),
                       .hidden = plan.hidden,
                       .vocabulary = plan.vocabulary,
                       .context = model.context(),
                       .max_batch = options.max_batch,
                       .offload = options.offload,
                       .pinned = options.pinned,
                       .resident = options.resident};
  if (options.idle_timeout)
    details.idle_timeout_seconds = std::chrono::duration<double>(*options.idle_timeout).count();
  details.chats = !model.chat().source.empty();
  if (model.kind() == ModelKind::kProgram) {
    details.inputs = model.runnable().inputs();
    details.outputs = model.runnable().outputs();
  } else if (model.kind() == ModelKind::kEncoder) {
    details.embedding_width = model.pooling().DefaultWidth(plan.hidden);
    details.labels = model.scoring().labels;
    for (const auto& [name, text] : model.pooling().prompts) details.prompts.push_back(name);
  } else if (plan.recurrent()) {
    details.state_bytes_per_sequence = model.state_shape().block_bytes();
  } else {
    details.state_bytes_per_token = model.state_shape().block_bytes() / kBlockTokens;
  }
  return details;
}

}  // namespace ballast
