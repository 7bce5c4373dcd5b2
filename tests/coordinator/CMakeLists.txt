motley_test(coordinator
  SOURCES card_budget_test.cc card_planner_test.cc card_probe_test.cc
          host_planner_test.cc loan_planner_test.cc planner_test.cc
          search_planner_test.cc split_planner_test.cc
  DEPS motley_cpu motley_cuda_virtual motley_planner
       motley_supervisor motley_tiny_model motley_worker)
