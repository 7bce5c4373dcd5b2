motley_library(planner
  SOURCES budget.cc choice.cc cores.cc describe.cc devices.cc expert_hosts.cc
          layer_split.cc layout.cc loans.cc offer.cc planner.cc tensor_split.cc
          wanted_model.cc write_plan.cc
  DEPS motley_architectures motley_internal_proto)
