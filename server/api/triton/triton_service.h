#pragma once

#include <inference/inference.pb.h>

#include <vector>

#include "core/engine/engine.h"
#include "server/api/health.h"
#include "server/grpc/method.h"
#include "server/stats/request_stats.h"

namespace ballast {

// Adds the methods of Triton's service, which only translate. The arguments must outlive the table's use.
void AddTritonService(MethodTable& methods, Engine& engine, const Health& health, const RequestStats& stats);

// What those methods share with the protocol's routes over HTTP.

inference::ServerMetadataResponse DescribeServer();
inference::ModelMetadataResponse MetadataOf(const ModelDetails& model);
inference::ModelConfigResponse ConfigOf(const ModelDetails& model);
// Of all the models, if none is named. Throws kNotFound.
inference::ModelStatisticsResponse StatisticsOf(const ModelRef& named,
                                                const std::vector<ModelListing>& models,
                                                RequestStats::ByModel stats);
inference::RepositoryIndexResponse IndexOf(const std::vector<ModelListing>& models, bool only_ready);
void LoadAsAsked(Engine& engine, const inference::RepositoryModelLoadRequest& request,
                 const Engine::CallerPtr& caller);

}  // namespace ballast
