#pragma once

// Every file that is compiled under ThreadSanitizer reads this first. Abseil and Protobuf lay their types out
// differently when they find the sanitizer, and the libraries that are linked were built without it.
#include <absl/base/config.h>
#undef ABSL_HAVE_THREAD_SANITIZER
