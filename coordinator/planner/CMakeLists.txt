motley_library(planner
  SOURCES planner.cc
  DEPS motley_architectures motley_internal_proto)
