option(MOTLEY_FUZZ "Build motley-fuzz with libFuzzer; see scripts/fuzz.sh" OFF)

set(parsers architectures grammar hub jinja reply topology)
list(TRANSFORM parsers PREPEND motley_)

if(NOT MOTLEY_FUZZ)
  # It only replays files, for tests/e2e/test_fuzz_seeds.py.
  add_executable(motley-fuzz fuzz.cc)
  target_link_libraries(motley-fuzz PRIVATE ${parsers})
  target_compile_options(motley-fuzz PRIVATE -O0)
else()
  add_executable(motley-fuzz fuzz.cc)
  target_include_directories(motley-fuzz PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(motley-fuzz PRIVATE MOTLEY_FUZZ _GLIBCXX_ASSERTIONS)
  set(sanitize -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_compile_options(motley-fuzz
    PRIVATE ${sanitize} -O1 -g1 -ffunction-sections)
  target_link_options(motley-fuzz PRIVATE ${sanitize} LINKER:--gc-sections)
  target_precompile_headers(motley-fuzz PRIVATE
    <algorithm> <map> <absl/container/flat_hash_map.h> <absl/status/statusor.h>
    <absl/strings/str_format.h> <absl/strings/str_join.h>
    <absl/strings/str_split.h> <glog/logging.h>)

  # Compiles a library's sources into the program: all, or the named ones.
  function(instrument library)
    get_target_property(folder motley_${library} SOURCE_DIR)
    get_target_property(sources motley_${library} SOURCES)
    if(ARGN)
      list(TRANSFORM ARGN APPEND .cc OUTPUT_VARIABLE sources)
    endif()
    list(TRANSFORM sources PREPEND "${folder}/")
    target_sources(motley-fuzz PRIVATE ${sources})
    get_target_property(needs motley_${library} LINK_LIBRARIES)
    list(FILTER needs EXCLUDE REGEX "^motley_|NOTFOUND$")
    target_link_libraries(motley-fuzz PRIVATE ${needs})
  endfunction()

  foreach(library IN ITEMS grammar jinja tokenizer)
    instrument(${library})
  endforeach()
  instrument(architectures llama model_spec qwen3 qwen35 rotary spec_reader)
  instrument(base file_descriptor mapped_memory units)
  instrument(gguf gguf_file metadata parser)
  instrument(hub json safetensors)
  instrument(quant tensor_type)
  instrument(reply call_reader loose_json reply_parser tool)
  instrument(topology card_catalogue complete cpu_catalogue cpu_list hwloc_tree
             json pci read smi_matrix svg text topology wording)
endif()

set_target_properties(motley-fuzz PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
