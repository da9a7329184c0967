#pragma once

#include "server/api/ballast/trial.h"  // BRIDGE
