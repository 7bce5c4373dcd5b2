motley_library(scheduler
  SOURCES draft_policy.cc ngram.cc page_pool.cc scheduler.cc sequence.cc
          token_request.cc
  DEPS motley_transport)
