motley_library(planner
  SOURCES budget.cc devices.cc layer_split.cc planner.cc
  DEPS motley_architectures motley_internal_proto)
