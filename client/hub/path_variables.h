#pragma once

#include <string>
#include <string_view>

namespace ballast {

// Replaces a leading ~ or ~user, and then each $NAME or ${NAME}, as huggingface_hub does in the variables
// that name its folders. An unknown user or variable stays as it is written.
std::string ExpandPath(std::string_view path);

}  // namespace ballast
