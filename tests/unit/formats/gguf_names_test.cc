#include "core/formats/gguf_names.h"

#include <gtest/gtest.h>

namespace ballast {
namespace {

TEST(GgufNames, AQuantizationIsFoundAsPublishersWriteIt) {
  for (const auto& [name, quantization] : std::initializer_list<std::pair<const char*, const char*>>{
           {"Meta-Llama-3.1-8B-Instruct-Q4_K_M", "Q4_K_M"},
           {"mistral-7b-instruct-v0.2.Q5_K_S", "Q5_K_S"},
           {"qwen2.5-0.5b-instruct-q8_0", "Q8_0"},
           {"Qwen3-8B-UD-Q4_K_XL", "UD-Q4_K_XL"},
           {"UD-IQ2_XXS", "UD-IQ2_XXS"},
           {"Cloud-Q4_0", "Q4_0"},
           {"gemma-3-1b-it_q4_0-qat", "Q4_0"},
           {"Phi-3-mini-4k-instruct-q4", "Q4"},
           {"Model-7B.i1-IQ4_XS", "IQ4_XS"},
           {"model-bf16-q6_k", "Q6_K"},
           {"gpt-oss-20b-MXFP4", "MXFP4"},
           {"ggml-model-f16", "F16"},
           {"QwQ-32B", ""},
           {"Qwen3-faq4", ""},
           {"", ""}}) {
    EXPECT_EQ(QuantizationIn(name), quantization) << name;
  }
}

TEST(GgufNames, OnlyAWellFormedNumberMakesAShard) {
  EXPECT_EQ(GgufShards("a/b-of-c-00002-of-00002.GGUF"),
            (std::vector<Path>{"a/b-of-c-00001-of-00002.GGUF", "a/b-of-c-00002-of-00002.GGUF"}));
  EXPECT_EQ(GgufStem("a/b-of-c-00002-of-00002.gguf"), "b-of-c");
  for (const Path file :
       {"b-1-of-2.gguf", "b-00001-of-00000.gguf", "b-00001-of-99999.gguf", "-00001-of-00002.gguf"})
    EXPECT_EQ(GgufShards(file), std::vector{file});
}

TEST(GgufNames, FilesOfOneQuantizationAreToldApartByTheirNames) {
  const std::vector<GgufModel> models = GgufModelsAmong(
      {"a-Q4_K_M.gguf", "b-Q4_K_M.gguf", "a-Q8_0-00001-of-00002.gguf", "a-Q8_0.gguf", "Q6_K/a.gguf",
       "mmproj-a-F16.gguf", "a.imatrix.gguf", "a-Q2_K-imatrix.gguf", "._a-Q5_0.gguf", "a-Q5_1.gguf.part"});
  EXPECT_EQ(TagsOf(models), "Q2_K, Q6_K, Q8_0, a-Q4_K_M, b-Q4_K_M");
  EXPECT_TRUE(MatchGgufs(models, "Q4_K_M").empty());
  EXPECT_EQ(MatchGgufs(models, "B-q4_k_m").at(0).file, "b-Q4_K_M.gguf");
  EXPECT_EQ(MatchGgufs(models, "a-Q8_0").at(0).file, "a-Q8_0.gguf");
  EXPECT_EQ(TagsOf(MatchGgufs(models, "")), "Q6_K, Q8_0, Q2_K");
}

}  // namespace
}  // namespace ballast
