#pragma once

#include "core/catalog/exported/program.h"

namespace ballast {

// Finishes a program that has just been read. It turns products and lookups on large weights into the nodes
// that read them in parts, lists every reading of a large weight, and finds each value's last use.
void ArrangeUses(Program& program);

}  // namespace ballast
