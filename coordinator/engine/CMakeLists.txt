motley_library(engine
  SOURCES deployer.cc dispatcher.cc engine.cc image_cache.cc image_queue.cc
          keeper.cc leave_out.cc ledger.cc spread_engine.cc
  DEPS motley_hosts motley_planner motley_scheduler motley_supervisor
       OpenSSL::Crypto)
