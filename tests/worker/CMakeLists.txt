motley_test(worker
  SOURCES stage_test.cc
  DEPS motley_cpu motley_tiny_model motley_worker)
