motley_library(transport
  SOURCES shared_group.cc shared_ring.cc step.cc turn.cc
  DEPS motley_base)
