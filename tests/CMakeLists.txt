add_subdirectory(support)

# One test program a folder. The tests in e2e/ run under pytest.
foreach(folder IN ITEMS base topology kernels model tokenizer hub transport worker
                        coordinator scheduler hosts engine chat grammar api
                        cli)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(fuzz)
add_subdirectory(virtual_gpu)
add_subdirectory(cuda)
