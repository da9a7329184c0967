#pragma once
// TEMPORARY
#include "core/catalog/model_weights.h"
