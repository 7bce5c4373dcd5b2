motley_library(supervisor
  SOURCES child_process.cc pipeline.cc
  DEPS motley_internal_proto motley_transport)
