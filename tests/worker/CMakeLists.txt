motley_test(worker
  SOURCES stage_test.cc
  DEPS motley_cpu motley_tiny_model motley_worker)

motley_test(proof
  SOURCES proof_test.cc
  DEPS motley_proof motley_cuda_virtual motley_tiny_model)
