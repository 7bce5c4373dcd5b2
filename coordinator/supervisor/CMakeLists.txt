motley_library(supervisor
  SOURCES card_probe.cc child_process.cc launch.cc link_calls.cc links.cc
          patience.cc peer_links.cc pipeline.cc reports.cc trace.cc
          watchdog.cc worker_programs.cc
  DEPS motley_internal_proto motley_planner motley_transport)
