set(CMAKE_UNITY_BUILD OFF)  # Generated files repeat their private names.

# motley_proto(NAME FILES proto... [SERVICES proto...])
# Defines motley_NAME. Its headers are included as "motley/v1/inference.pb.h".
function(motley_proto name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FILES;SERVICES")
  set(out "${CMAKE_CURRENT_BINARY_DIR}")
  foreach(file IN LISTS arg_FILES arg_SERVICES)
    string(REGEX REPLACE "\\.proto$" "" stem "${out}/${file}")
    set(generated "${stem}.pb.cc" "${stem}.pb.h")
    set(flags "--cpp_out=${out}")
    if(file IN_LIST arg_SERVICES)
      list(APPEND generated "${stem}.grpc.pb.cc" "${stem}.grpc.pb.h")
      list(APPEND flags "--grpc_out=${out}"
           "--plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}")
    endif()
    add_custom_command(
      OUTPUT ${generated}
      COMMAND protobuf::protoc --experimental_allow_proto3_optional ${flags}
              "${file}"
      DEPENDS ${arg_FILES} ${arg_SERVICES}
      WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
    list(APPEND sources ${generated})
  endforeach()
  motley_library(${name} SOURCES ${sources}
                 DEPS protobuf::libprotobuf PkgConfig::grpc)
  target_include_directories(motley_${name} SYSTEM PUBLIC "${out}")
  target_compile_options(motley_${name} PRIVATE -w -O1)
endfunction()

motley_proto(internal_proto FILES motley/internal/plan.proto
                            SERVICES motley/internal/worker.proto)
motley_proto(hosts_proto SERVICES motley/internal/hosts.proto)
target_link_libraries(motley_hosts_proto PUBLIC motley_internal_proto)
motley_proto(public_proto SERVICES grpc/health/v1/health.proto
                                   motley/v1/inference.proto)
