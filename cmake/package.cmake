# What `cmake --install` installs, and the packages that CPack makes of it.

# Not GNUInstallDirs: its folders follow the prefix at configure time, and this
# tree is the same wherever it is installed or moved.
set(programs libexec/motley)
set(documents share/doc/motley)

# motley looks for its workers beside its own file, so bin/ holds only a link.
install(TARGETS motley motley-worker-cpu DESTINATION ${programs})
install(CODE "
  set(bin \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/bin\")
  file(MAKE_DIRECTORY \"\${bin}\")
  file(CREATE_LINK ../${programs}/motley \"\${bin}/motley\" SYMBOLIC)
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${CMAKE_INSTALL_PREFIX}/bin/motley\")")

install(DIRECTORY proto/motley/v1 DESTINATION share/motley/proto/motley)
install(DIRECTORY proto/grpc DESTINATION share/motley/proto)
install(DIRECTORY docs deploy examples DESTINATION ${documents})
install(FILES README.md LICENSE DESTINATION ${documents})
install(FILES deploy/motley.service DESTINATION lib/systemd/system)
install(FILES cli/completion/motley.bash RENAME motley
        DESTINATION share/bash-completion/completions)
install(FILES cli/completion/motley.zsh RENAME _motley
        DESTINATION share/zsh/site-functions)
install(FILES cli/completion/motley.fish
        DESTINATION share/fish/vendor_completions.d)

if(MOTLEY_HAS_CUDA)
  # It goes on finding cuBLAS in the toolkit that built it. Packages drop that.
  get_target_property(toolkit motley_cuda_toolkit INTERFACE_LINK_LIBRARIES)
  list(GET toolkit 0 blas)
  cmake_path(GET blas PARENT_PATH blas_folder)
  # CMake would pad the build's own path with a ":", which means the current folder.
  set_target_properties(motley-worker-cuda PROPERTIES
    INSTALL_RPATH "${blas_folder}" BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS motley-worker-cuda DESTINATION ${programs})

  # cuBLAS is not required, since CPU workers run without it. The two names
  # are those of Debian's package and of NVIDIA's.
  motley_ask_nvcc(version --version)
  string(REGEX REPLACE ".*release ([0-9]+)\\.([0-9]+).*" "libcublas\\1 | libcublas-\\1-\\2"
         CPACK_DEBIAN_PACKAGE_RECOMMENDS "${version}")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libnccl2)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS "${blas_folder}")
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
set(CPACK_PACKAGE_FILE_NAME "motley-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_CONTACT "The motley maintainers" CACHE STRING
    "The Maintainer of the .deb, as NAME <ADDRESS>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Serves large language models on mixed cards")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "It plans a model across the NVIDIA cards and CPUs of one or more machines,
and answers the clients of llama-server and Ollama.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/finish_package.cmake")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
