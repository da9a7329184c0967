// GGUF's architectures: each one's general.architecture, and the function that translates it.
//
//           name              function
ARCHITECTURE("llama",          TranslateLlama)
ARCHITECTURE("mistral3",       TranslateMistral3)
ARCHITECTURE("smollm3",        TranslateSmolLm3)
ARCHITECTURE("granite",        TranslateGranite)
ARCHITECTURE("granitemoe",     TranslateGranite)
ARCHITECTURE("qwen2",          TranslateQwen2)
ARCHITECTURE("qwen3",          TranslateQwen3)
ARCHITECTURE("qwen3moe",       TranslateQwen3Moe)
ARCHITECTURE("gemma3",         TranslateGemma3)
ARCHITECTURE("phi3",           TranslatePhi3)
ARCHITECTURE("gpt-oss",        TranslateGptOss)
ARCHITECTURE("gpt2",           TranslateGpt2)
