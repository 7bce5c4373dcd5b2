motley_library(topology
  SOURCES card_catalogue.cc complete.cc cpu_catalogue.cc cpu_list.cc
          diagnosis.cc discover.cc hwloc_tree.cc imagine.cc json.cc nvml.cc
          pci.cc profile.cc read.cc smi_matrix.cc svg.cc text.cc throttling.cc
          topology.cc wording.cc
  DEPS motley_base nlohmann_json::nlohmann_json PkgConfig::hwloc
       ${CMAKE_DL_LIBS})
# It all runs once, and takes far longer to optimise than to run.
target_compile_options(motley_topology PRIVATE -O0)
