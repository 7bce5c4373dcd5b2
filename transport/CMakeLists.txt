motley_library(transport
  SOURCES board_mirror.cc shared_group.cc shared_ring.cc step.cc turn.cc
  DEPS motley_base)
