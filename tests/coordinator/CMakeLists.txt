motley_test(coordinator
  SOURCES planner_test.cc scheduler_test.cc
  DEPS motley_planner motley_scheduler motley_tiny_model)
