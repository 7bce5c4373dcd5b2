motley_test(engine SOURCES image_queue_test.cc recovery_test.cc
  DEPS motley_engine)
