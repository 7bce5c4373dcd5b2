motley_library(topology
  SOURCES topology.cc
  DEPS motley_base)
