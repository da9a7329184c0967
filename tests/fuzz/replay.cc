// Stands in for libFuzzer where there is none: it runs each file that it is given.
#include <cstdint>
#include <iostream>
#include <span>
#include <string>

#include "core/os/file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int argc, char** argv) {
  for (const char* path : std::span(argv, argc).subspan(1)) {
    std::cout << path << '\n' << std::flush;
    const std::string input = ballast::ReadSystemFile(path).value_or("");
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(input.data()), input.size());
  }
}
