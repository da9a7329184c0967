// Prints the seconds that a tokenizer.json takes over a file of text, and the tokens that it makes.
#include <chrono>
#include <iostream>
#include <string>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/memory/memory_manager.h"
#include "core/text/tokenizer.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  try {
    ballast::MemoryManager memory(4 * ballast::kGiB);
    const ballast::Tokenizer tokenizer({.file = argv[1]}, memory);
    const ballast::File file(argv[2]);
    std::string text(file.size(), '\0');
    file.Read(0, file.size(), text.data());
    ballast::MeteredResource heap(
        memory.Reserve(ballast::Purpose::kRequests, ballast::Lifetime::kRequest, 0));
    const auto start = std::chrono::steady_clock::now();
    const size_t tokens = tokenizer.EncodeWords(text, file.size(), &heap).size();
    std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << ' '
              << tokens << '\n';
  } catch (...) {
    std::cerr << ballast::CurrentError().what() << '\n';
    return 1;
  }
}
