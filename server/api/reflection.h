#pragma once

#include "server/grpc/method.h"

namespace ballast {

// Adds gRPC's reflection service, which describes all the services of the table.
void AddReflectionService(MethodTable& methods);

}  // namespace ballast
