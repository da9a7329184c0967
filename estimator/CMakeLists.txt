# Both programs link it: ballast to answer with no daemon, and ballastd for its Estimate method.
ballast_library(estimator . PUBLIC ballast_plan ballast_messages)
