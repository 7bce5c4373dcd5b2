motley_library(supervisor
  SOURCES card_probe.cc child_process.cc launch.cc links.cc pipeline.cc
          link_calls.cc peer_links.cc
          worker_programs.cc
  DEPS motley_internal_proto motley_planner motley_transport)
