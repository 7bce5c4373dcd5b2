motley_library(worker
  SOURCES drafter.cc head.cc
          experts/cache.cc experts/cache_policy.cc experts/loans.cc
          experts/store.cc experts/stream.cc
          layers/attention.cc layers/delta_net.cc layers/feed_forward.cc
          layers/layers.cc loader.cc sequence_cache.cc stage.cc step_loop.cc
          vision/encoder.cc vision/patches.cc
  DEPS motley_architectures motley_transport)

add_subdirectory(proof)
add_subdirectory(probe)

motley_library(worker_process
  SOURCES seat.cc vision/image_desk.cc worker_process.cc
  DEPS motley_planned motley_worker)

motley_library(card_peers
  SOURCES card_peers.cc DEPS motley_internal_proto motley_proof)

add_executable(motley-worker-cpu cpu_main.cc)
target_link_libraries(motley-worker-cpu
  PRIVATE motley_cpu motley_cpu_probe motley_worker_process)

if(MOTLEY_HAS_CUDA)
  add_executable(motley-worker-cuda cuda_main.cc)
  target_link_libraries(motley-worker-cuda
    PRIVATE motley_card_peers motley_card_probe motley_proof motley_cuda
            motley_worker_process)
endif()
