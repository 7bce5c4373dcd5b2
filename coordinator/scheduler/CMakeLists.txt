motley_library(scheduler
  SOURCES checkpoints.cc draft_policy.cc ngram.cc prefix_cache.cc scheduler.cc
          sequence.cc step_builder.cc token_request.cc
  DEPS motley_transport)
