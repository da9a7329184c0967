#pragma once

#include <string_view>

namespace ballast {

// What transformers assumes of the tokenizer of a model of some family.
struct TokenizerConvention {
  std::string_view usual_class;  // If the files name none. Empty to follow tokenizer.json as it is.
  bool overrides_files = false;  // It is used whatever class the files name.
};

}  // namespace ballast
