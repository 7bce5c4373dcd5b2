motley_test(topology
  SOURCES files_test.cc machine_test.cc DEPS motley_topology)
