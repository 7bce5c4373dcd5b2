# CPack runs this on the tree that it is about to pack.

set(tree "${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}")

# A folder of the builder's means nothing on another machine, or belongs to
# somebody else there. Without this path, the worker skips that toolkit's NCCL too.
if(EXISTS "${tree}/libexec/motley/motley-worker-cuda")
  file(RPATH_REMOVE FILE "${tree}/libexec/motley/motley-worker-cuda")
endif()

if(CPACK_GENERATOR STREQUAL "DEB")
  # Debian has its own places for these.
  file(RENAME "${tree}/share/zsh/site-functions" "${tree}/share/zsh/vendor-completions")
  file(COPY_FILE "${tree}/share/doc/motley/LICENSE" "${tree}/share/doc/motley/copyright")
else()
  execute_process(
    COMMAND bash "${CMAKE_CURRENT_LIST_DIR}/../scripts/carry_libraries.sh" "${tree}"
    COMMAND_ERROR_IS_FATAL ANY)
endif()
