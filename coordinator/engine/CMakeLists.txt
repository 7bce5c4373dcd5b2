motley_library(engine
  SOURCES engine.cc
  DEPS motley_planner motley_scheduler motley_supervisor)
