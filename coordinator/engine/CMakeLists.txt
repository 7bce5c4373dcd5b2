motley_library(engine
  SOURCES engine.cc image_cache.cc image_queue.cc spread_engine.cc
  DEPS motley_hosts motley_planner motley_scheduler motley_supervisor
       OpenSSL::Crypto)
