// The families: each one's model_type in config.json, the function that describes it, and what its classes are
// called in transformers. A class's name is a stem followed by an ending, which says what it does.
//
//     model_type     function            endings       stems
FAMILY("llama",       DescribeLlama,      kDecoder,     "Llama", "LLaMA")
FAMILY("mistral",     DescribeMistral,    kDecoder,     "Mistral")
FAMILY("qwen2",       DescribeQwen2,      kDecoder,     "Qwen2")
FAMILY("qwen3",       DescribeQwen3,      kDecoder,     "Qwen3")
FAMILY("gpt2",        DescribeGpt2,       kLmHeadModel, "GPT2")
FAMILY("bert",        DescribeBert,       kEncoder,     "Bert")
FAMILY("mamba",       DescribeMamba,      kGenerator,   "Mamba")
FAMILY("mamba2",      DescribeMamba2,     kGenerator,   "Mamba2")
FAMILY("gemma3_text", DescribeGemma3,     kDecoder,     "Gemma3", "Gemma3Text")
FAMILY("roberta",     DescribeRoberta,    kEncoder,     "Roberta")
FAMILY("xlm-roberta", DescribeXlmRoberta, kEncoder,     "XLMRoberta")
FAMILY("distilbert",  DescribeDistilBert, kEncoder,     "DistilBert")
FAMILY("modernbert",  DescribeModernBert, kEncoder,     "ModernBert")
FAMILY("smollm3",     DescribeSmolLm3,    kDecoder,     "SmolLM3")
FAMILY("granite",     DescribeGranite,    kDecoder,     "Granite")
