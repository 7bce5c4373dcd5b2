motley_library(base
  SOURCES atomic_file.cc file_descriptor.cc file_stamp.cc input.cc
          logging.cc machine.cc mapped_memory.cc progress.cc units.cc
  DEPS absl::flat_hash_map absl::flat_hash_set absl::span absl::status
       absl::statusor absl::str_format absl::strings absl::synchronization
       absl::time PkgConfig::glog Threads::Threads)
target_compile_definitions(motley_base
  PUBLIC MOTLEY_VERSION="${PROJECT_VERSION}")
