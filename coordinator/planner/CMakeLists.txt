motley_library(planner
  SOURCES budget.cc ceiling.cc choice.cc cores.cc cost_model.cc describe.cc
          devices.cc expert_hosts.cc forecast.cc layout.cc lineups.cc offer.cc
          planner.cc rivals.cc search.cc shortfalls.cc survey.cc tariff.cc
          wanted_model.cc write_plan.cc
  DEPS motley_architectures motley_internal_proto motley_planned
       motley_topology)
