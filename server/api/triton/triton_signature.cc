#include "server/api/triton/triton_signature.h"

namespace ballast {

Signature::Signature(const ModelDetails& model) {
  if (model.kind == ModelKind::kProgram) {
    for (const TensorForm& form : model.inputs)
      inputs.push_back({form.name, TraitsOf(form.type).datatype, form.shape, form.optional});
    for (const TensorForm& form : model.outputs)
      outputs.push_back({form.name, TraitsOf(form.type).datatype, form.shape, false});
    return;
  }
  const bool generates = model.kind == ModelKind::kGenerator;
  const int64_t batch = generates ? 1 : -1;
  // Either of the first two will do. Tools that make up requests send the one that is not optional.
  if (model.has_tokenizer) inputs.push_back({"text_input", "BYTES", {batch}, false});
  inputs.push_back({"input_ids", "INT64", {batch, -1}, model.has_tokenizer});
  if (generates) {
    inputs.push_back({"stream", "BOOL", {1}});
    inputs.push_back({"sampling_parameters", "BYTES", {1}});
    inputs.push_back({"exclude_input_in_output", "BOOL", {1}});
    if (model.has_tokenizer) outputs.push_back({"text_output", "BYTES", {1}, false});
    outputs.push_back({"output_ids", "INT64", {1, -1}, false});
    outputs.push_back({"logits", "FP32", {1, model.vocabulary}});
  } else {
    if (model.has_tokenizer) inputs.push_back({"text_pair", "BYTES", {-1}});
    inputs.push_back({"attention_mask", "INT64", {-1, -1}});
    inputs.push_back({"token_type_ids", "INT64", {-1, -1}});
    if (model.listing.task == Task::kAnswer) {
      outputs.push_back({"start_logits", "FP32", {-1, -1}, false});
      outputs.push_back({"end_logits", "FP32", {-1, -1}, false});
    } else if (model.listing.task == Task::kClassifyTokens) {
      outputs.push_back({"logits", "FP32", {-1, -1, std::ssize(model.labels)}, false});
    } else {
      outputs.push_back({"embedding", "FP32", {-1, model.embedding_width}, false});
      if (!model.labels.empty()) outputs.push_back({"logits", "FP32", {-1, std::ssize(model.labels)}, false});
    }
    outputs.push_back({"last_hidden_state", "FP32", {-1, -1, model.hidden}});
  }
  outputs.push_back({"token_ids", "INT64", {batch, -1}});
}

}  // namespace ballast
