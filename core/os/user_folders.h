#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/os/file.h"

// Where the environment says that a user's files are kept. None of these folders need exist. Call these while
// the program has no other thread that looks up users or changes variables.
namespace ballast {

// Replaces a leading ~ or ~user, and then each $NAME or ${NAME}, as huggingface_hub does in the variables
// that name its folders. An unknown user or variable stays as it is written.
std::string ExpandPath(std::string_view path);

// huggingface_hub's folder, and its cache of downloads.
Path HubHomeFolder();
Path HubCacheFolder();

// A daemon's, unless it is given another. Nothing if neither XDG_STATE_HOME nor HOME is set.
std::optional<Path> DefaultStateFolder();

// A path as people write it, where ~/ is the home folder.
Path WithHomeExpanded(const std::string& written);

}  // namespace ballast
