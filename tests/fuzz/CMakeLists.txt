add_executable(motley-fuzz fuzz.cc)
target_link_libraries(motley-fuzz
  PRIVATE motley_architectures motley_grammar motley_hub motley_jinja
          motley_reply motley_topology)
set_target_properties(motley-fuzz PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")

if(MOTLEY_SANITIZE MATCHES fuzzer-no-link)  # See scripts/fuzz.sh.
  target_compile_definitions(motley-fuzz PRIVATE MOTLEY_FUZZ)
  target_link_options(motley-fuzz PRIVATE -fsanitize=fuzzer)
else()
  # It only replays files, for tests/e2e/test_fuzz_seeds.py.
  target_compile_options(motley-fuzz PRIVATE -O0)
endif()
