motley_test(worker
  SOURCES sampler_test.cc stage_test.cc
  DEPS motley_cpu motley_tiny_model motley_worker)
