#include "server/api/refused_parameters.h"

#include <algorithm>
#include <array>
#include <span>

namespace ballast {
namespace {

struct RefusedParameter {
  std::string_view name;
  // A JSON list of the values at which it changes nothing. An empty text, list or object is one too, unless
  // this names null alone.
  std::string_view neutral = "[]";
};

constexpr auto kRefusedInGeneration = std::to_array<RefusedParameter>({
    // OpenAI
    {"audio"},
    {"best_of", "[1]"},
    {"function_call", R"(["none", "auto"])"},
    {"functions"},
    {"modalities", R"([["text"]])"},
    {"suffix"},
    {"verbosity", R"(["medium"])"},
    {"web_search_options", "[null]"},
    // vLLM
    {"bad_words"},
    {"cache_salt"},
    {"chat_template"},
    {"detokenize", "[true]"},
    {"ec_transfer_params"},
    {"guided_decoding"},
    {"guided_grammar"},
    {"guided_whitespace_pattern"},
    {"include_reasoning", "[true]"},
    {"include_stop_str_in_output", "[false]"},
    {"kv_transfer_params"},
    {"length_penalty", "[1]"},
    {"logits_processors"},
    {"logprob_token_ids"},
    {"lora_name"},
    {"mm_processor_kwargs"},
    {"prompt_embeds"},
    {"prompt_logprobs", "[null]"},
    {"repetition_detection"},
    {"return_prompt_text", "[false]"},
    {"return_token_ids", "[false]"},
    {"return_tokens_as_token_ids", "[false]"},
    {"skip_special_tokens", "[true]"},
    {"structural_tag"},
    {"thinking_token_budget", "[-1]"},
    {"truncate_prompt_tokens"},
    {"use_beam_search", "[false]"},
    {"vllm_xargs"},
    {"watermarking", "[false]"},
    // llama.cpp
    {"adaptive_target", "[-1]"},
    {"dry_multiplier", "[0]"},
    {"dynatemp_range", "[0]"},
    {"grammar"},
    {"lora"},
    {"min_keep", "[0, 1]"},
    {"mirostat", "[0]"},
    {"n_cmpl", "[1]"},
    {"n_indent", "[0]"},
    {"n_keep", "[0]"},
    {"n_probs", "[0]"},
    {"parse_tool_calls", "[true]"},
    {"post_sampling_probs", "[false]"},
    {"reasoning_budget", "[-1]"},
    {"reasoning_format", R"(["auto", "deepseek"])"},
    {"repeat_last_n", "[-1]"},
    {"response_fields"},
    {"return_tokens", "[false]"},
    {"samplers"},
    {"t_max_predict_ms", "[0, -1]"},
    {"tfs_z", "[1]"},
    {"thinking_forced_open", "[false]"},
    {"top_n_sigma", "[0, -1]"},
    {"typical_p", "[1]"},
    {"xtc_probability", "[0]"},
    // TensorRT-LLM
    {"beam_width", "[1]"},
    {"embedding_bias"},
    {"embedding_bias_words"},
    {"guided_decoding_guide"},
    {"len_penalty", "[1]"},
    {"lora_task_id"},
    {"prompt_embedding_table"},
    {"prompt_ignore_length", "[0]"},
    {"return_context_logits", "[false]"},
    {"return_generation_logits", "[false]"},
    {"return_log_probs", "[false]"},
    {"top_p_decay", "[1]"},
    // transformers and Text Generation Inference
    {"adapter_id"},
    {"bad_words_ids"},
    {"begin_suppress_tokens"},
    {"diversity_penalty", "[0]"},
    {"dola_layers"},
    {"encoder_no_repeat_ngram_size", "[0]"},
    {"encoder_repetition_penalty", "[1]"},
    {"epsilon_cutoff", "[0]"},
    {"eta_cutoff", "[0]"},
    {"exponential_decay_length_penalty"},
    {"force_words_ids"},
    {"forced_bos_token_id"},
    {"forced_eos_token_id"},
    {"guidance_scale", "[1]"},
    {"max_time"},
    {"no_repeat_ngram_size", "[0]"},
    {"num_beam_groups", "[1]"},
    {"num_beams", "[1]"},
    {"num_return_sequences", "[1]"},
    {"penalty_alpha", "[0]"},
    {"return_full_text", "[false]"},
    {"sequence_bias"},
    {"suppress_tokens"},
    {"token_healing", "[false]"},
    {"top_h"},
    {"truncate", "[false]"},
    {"watermark", "[false]"},
    {"watermarking_config"},
});

constexpr auto kRefusedOutsideChats = std::to_array<RefusedParameter>({
    {"chat_template_kwargs"},
    {"continue_final_message", "[false]"},
    {"documents"},
    {"enable_thinking"},
    {"messages"},
    {"reasoning"},
    {"reasoning_effort"},
    {"thinking"},
    {"tools"},
    {"top_logprobs", "[0]"},
});

constexpr auto kRefusedOutsideTexts = std::to_array<RefusedParameter>({{"echo", "[false]"}});

// For TensorRT-LLM it counts only new tokens, and for transformers the prompt too.
constexpr auto kRefusedOutsideTriton = std::to_array<RefusedParameter>({{"min_length", "[0, 1]"}});

// A Triton reply has no place for them.
constexpr auto kRefusedInTriton = std::to_array<RefusedParameter>({{"logprobs", "[0]"}, {"n", "[1]"}});

constexpr auto kRefusedInEncoding = std::to_array<RefusedParameter>({
    // vLLM
    {"chat_template"},
    {"chat_template_kwargs"},
    {"embed_dtype", R"(["float32"])"},
    {"endianness", R"(["native", "little"])"},
    {"instruction"},
    {"max_length"},
    {"messages"},
    {"mm_processor_kwargs"},
    {"softmax"},
    // llama.cpp and Text Embeddings Inference
    {"embd_normalize"},
    {"truncation_direction"},
    {"truncation_side"},
    // Cohere, Jina and Voyage
    {"embedding_type", R"(["float"])"},
    {"embedding_types", R"([["float"]])"},
    {"late_chunking", "[false]"},
    {"max_chunks_per_doc", "[1]"},
    {"max_tokens_per_query"},
    {"normalized"},
    {"output_dtype", R"(["float"])"},
    {"rank_fields", R"([["text"]])"},
    {"task"},
});

constexpr auto kRefusedInEmbedding = std::to_array<RefusedParameter>({
    {"activation", "[true]"},
    {"normalize"},
    {"raw_scores", "[false]"},
    {"use_activation", "[true]"},
});

constexpr auto kRefusedOutsideEmbedding =
    std::to_array<RefusedParameter>({{"dimensions"}, {"output_dimension"}});
constexpr auto kRefusedInRerank = std::to_array<RefusedParameter>({{"add_special_tokens", "[true]"}});
constexpr auto kRefusedOutsideRerank = std::to_array<RefusedParameter>({{"max_tokens_per_doc"}});

// Clients write flags as numbers too.
Json AsNumber(const Json& value) { return value.is_boolean() ? Json(value.get<bool>() ? 1 : 0) : value; }

bool IsNeutral(const Json& value, std::string_view neutral) {
  const bool empty = value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
  if (empty) return neutral != "[null]";
  return std::ranges::any_of(Json::parse(neutral), [&](const Json& each) {
    return value.is_primitive() ? AsNumber(each) == AsNumber(value) : each == value;
  });
}

void RefuseAmong(const Field& parameters, std::span<const RefusedParameter> refused) {
  for (const auto& [name, neutral] : refused) {
    if (const Field field = parameters[name]; field.present() && !IsNeutral(field.json(), neutral))
      field.Refuse(
          "which would change the answer, and is not implemented for this kind of request; leave it out");
  }
}

}  // namespace

void RefuseUnimplemented(const Field& parameters, RequestKind kind) {
  if (kind == RequestKind::kEmbedding || kind == RequestKind::kRerank ||
      kind == RequestKind::kClassification) {
    RefuseAmong(parameters, kRefusedInEncoding);
    if (kind == RequestKind::kEmbedding) {
      RefuseAmong(parameters, kRefusedInEmbedding);
    } else {
      RefuseAmong(parameters, kRefusedOutsideEmbedding);
    }
    if (kind == RequestKind::kRerank) {
      RefuseAmong(parameters, kRefusedInRerank);
    } else {
      RefuseAmong(parameters, kRefusedOutsideRerank);
    }
    return;
  }
  RefuseAmong(parameters, kRefusedInGeneration);
  if (kind != RequestKind::kChatCompletion) RefuseAmong(parameters, kRefusedOutsideChats);
  if (kind != RequestKind::kTextCompletion) RefuseAmong(parameters, kRefusedOutsideTexts);
  if (kind != RequestKind::kTritonGeneration) RefuseAmong(parameters, kRefusedOutsideTriton);
  if (kind == RequestKind::kTritonGeneration) RefuseAmong(parameters, kRefusedInTriton);
}

}  // namespace ballast
