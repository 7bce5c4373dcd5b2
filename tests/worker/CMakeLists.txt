motley_test(worker
  SOURCES cache_policy_test.cc group_test.cc stage_test.cc
  DEPS motley_cpu motley_tiny_model motley_worker)

motley_test(encoder
  SOURCES encoder_test.cc
  DEPS motley_cpu motley_cuda_virtual motley_tiny_model motley_worker)

motley_test(proof
  SOURCES proof_test.cc
  DEPS motley_proof motley_cuda_virtual motley_tiny_model)

motley_test(peer_link
  SOURCES peer_link_test.cc
  DEPS motley_proof motley_cuda_virtual motley_tiny_model)
set_property(TARGET peer_link_test PROPERTY ENABLE_EXPORTS ON)
add_dependencies(peer_link_test virtual_nccl)
target_compile_definitions(peer_link_test
  PRIVATE MOTLEY_VIRTUAL_NCCL="$<TARGET_FILE:virtual_nccl>")

foreach(card IN ITEMS gtx960 p100 p104 v100)
  foreach(command IN ITEMS compare bench)
    add_test(NAME proof.${command}.${card}
      COMMAND virtual-rig ${card} -- $<TARGET_FILE:motley-worker-virtual>
              ${command})
    set_tests_properties(proof.${command}.${card} PROPERTIES TIMEOUT 300)
  endforeach()
endforeach()

if(MOTLEY_HAS_CUDA)
  add_test(NAME real.compare COMMAND motley-worker-cuda compare)
  set_tests_properties(real.compare
    PROPERTIES TIMEOUT 300 RESOURCE_LOCK cards SKIP_RETURN_CODE 77)
  if(MOTLEY_TOOLKIT_NCCL)
    add_test(NAME real.nccl_loads COMMAND motley-worker-cuda nccl)
  endif()
endif()
