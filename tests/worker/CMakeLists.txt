motley_test(worker
  SOURCES group_test.cc stage_test.cc
  DEPS motley_cpu motley_tiny_model motley_worker)

motley_test(proof
  SOURCES proof_test.cc
  DEPS motley_proof motley_cuda_virtual motley_tiny_model)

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
endif()
