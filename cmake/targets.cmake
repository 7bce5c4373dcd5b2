# motley_library(NAME SOURCES file... [DEPS target...])
# Defines the static library motley_NAME.
function(motley_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS")
  add_library(motley_${name} STATIC ${arg_SOURCES})
  target_include_directories(motley_${name} PUBLIC "${PROJECT_SOURCE_DIR}")
  target_link_libraries(motley_${name} PUBLIC ${arg_DEPS})
endfunction()

# motley_test(NAME SOURCES file... [DEPS target...])
# Defines the GoogleTest program NAME_test and registers its cases with CTest.
function(motley_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_DEPS} GTest::gmock_main)
  # Tests take much longer to optimise than to run.
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()
