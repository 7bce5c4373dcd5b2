motley_library(hosts
  SOURCES access.cc agent.cc certificates.cc crew.cc hello.cc line.cc pieces.cc
          relay.cc remote_crew.cc roster.cc session.cc share_store.cc
          share_transfer.cc tunnel.cc wires.cc
  DEPS motley_hosts_proto motley_listener motley_planned motley_planner
       motley_supervisor OpenSSL::Crypto)

# Between releases the version stays the same while the protocol changes, so
# machines also compare a digest of the files that define it.
file(GLOB protocol_files "${PROJECT_SOURCE_DIR}/proto/motley/internal/*.proto")
foreach(file IN ITEMS base/progress.h coordinator/hosts/relay.cc
                      coordinator/hosts/share_transfer.cc
                      coordinator/hosts/wires.cc kernels/sampling.h
                      model/architectures/share.cc transport/step.cc
                      transport/step.h worker/proof/link_check.cc)
  list(APPEND protocol_files "${PROJECT_SOURCE_DIR}/${file}")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${protocol_files})
set(protocol "")
foreach(file IN LISTS protocol_files)
  file(SHA256 "${file}" digest)
  string(SHA256 protocol "${protocol}${digest}")
endforeach()
string(SUBSTRING "${protocol}" 0 8 protocol)
set_source_files_properties(access.cc PROPERTIES
  COMPILE_DEFINITIONS MOTLEY_PROTOCOL="${protocol}")
