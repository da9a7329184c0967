// Streams a model's continuation of a prompt. The key, if the daemon needs one, is in BALLAST_KEY.

#include <cstdlib>
#include <iostream>

#include "client/client.h"

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: generate HOST:PORT MODEL PROMPT\n";
    return 2;
  }
  try {
    const char* key = std::getenv("BALLAST_KEY");  // NOLINT(concurrency-mt-unsafe)
    const ballast::Client client(argv[1], ballast::ClientOptions{.key = key == nullptr ? "" : key});
    ballast::v1::GenerateRequest request;
    request.set_model(argv[2]);
    request.set_text(argv[3]);
    request.set_max_tokens(20);
    client.Generate(request, [](const ballast::v1::GenerateResponse& piece) {
      std::cout << piece.text() << std::flush;
      return true;  // False cancels it.
    });
    std::cout << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
