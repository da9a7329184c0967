#pragma once

#include <ballast/v1/ballast.pb.h>

#include "core/catalog/model_description.h"
#include "core/estimate/workload.h"

namespace ballast {

// Answers for a model whose checkpoint has not been dropped. `free_bytes` is the machine's RAM that the
// daemon could have. Throws kInvalidArgument.
v1::EstimateResponse Estimate(const ModelDescription& model, const v1::EstimateRequest& request,
                              const Deployment& daemon, int64_t free_bytes);

Workload WorkloadOf(const v1::EstimateRequest& request);
Settings SettingsOf(const google::protobuf::RepeatedPtrField<v1::ModelOption>& options);

// Of the host, or of the fullest cgroup that this process is in.
int64_t FreeMemory(const Path& system_root = "/");

}  // namespace ballast
