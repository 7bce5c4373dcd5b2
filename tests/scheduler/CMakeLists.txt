motley_test(scheduler
  SOURCES cache_test.cc drafting_test.cc scheduler_test.cc
  DEPS motley_scheduler)
