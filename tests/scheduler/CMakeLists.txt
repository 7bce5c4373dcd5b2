motley_test(scheduler
  SOURCES drafting_test.cc scheduler_test.cc DEPS motley_scheduler)
