motley_library(scheduler
  SOURCES page_pool.cc scheduler.cc token_request.cc
  DEPS motley_transport)
