motley_library(engine
  SOURCES engine.cc spread_engine.cc
  DEPS motley_hosts motley_planner motley_scheduler motley_supervisor)
