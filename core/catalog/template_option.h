#pragma once

#include <optional>
#include <string>

#include "core/chat/chat_format.h"
#include "core/formats/model_source.h"
#include "core/formats/settings_file.h"
#include "core/formats/watched_files.h"

// The option `chat_template` is `gguf` for the template in a GGUF file, or the path of a .jinja file.
namespace ballast {

// The file that the options of a load call name from outside the model's folder, if any.
std::optional<Path> OuterTemplateFile(const Settings& options);

// Gives `chat` the template that `option` chooses for the model of `source`, unless it is empty. A relative
// path starts at `folder`. Grows `charge` by what it keeps. Throws kInvalidArgument.
void FollowTemplateOption(const std::string& option, const ModelSource& source, const Path& folder,
                          ChatFormat& chat, WatchedFiles& watched, Reservation& charge);

}  // namespace ballast
