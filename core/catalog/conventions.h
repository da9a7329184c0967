#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/catalog/generation_defaults.h"
#include "core/catalog/scoring.h"
#include "core/catalog/sentence_pooling.h"
#include "core/chat/chat_format.h"
#include "core/formats/model_source.h"
#include "core/formats/request_defaults.h"
#include "core/nn/network.h"
#include "core/text/tokenizer_source.h"

namespace ballast {

// How a network is used, as opposed to how it computes. An adapter may bring any of these, and has its base's
// for the rest.
struct Conventions {
  struct Subject {
    ModelSource& own;
    ModelSource* base = nullptr;  // If `own` is an adapter. What follows is then the base's.
    const JsonValue& config;
    const Network& network;
    int64_t context = 0;
  };

  // Grows `charge` by what it keeps. Throws kFailedPrecondition.
  static Conventions Read(const Subject& subject, Reservation& charge, MemoryManager& memory);
  // Whether an adapter has any of its own.
  static bool BroughtBy(ModelSource& adapter, const Network& base);

  // Puts a generator's options over what its files say. Grows `charge` by the text of both. Throws
  // kInvalidArgument.
  void Follow(const RequestDefaults& options, Reservation& charge);

  std::optional<TokenizerSource> tokenizer;
  std::string tokenizer_problem;  // Why there is none, if the model may have one.
  // A generator's.
  GenerationDefaults defaults;
  ChatFormat chat;
  // An encoder's.
  SentencePooling pooling;
  Scoring scoring;
  std::vector<std::string> notes;  // For the user, on what the model brings and is not followed.
};

}  // namespace ballast
