motley_library(topology
  SOURCES card_catalogue.cc complete.cc cpu_catalogue.cc imagine.cc topology.cc
  DEPS motley_base)
