set(files answer.js api.js bottleneck.js chat.css chat.js composer.js dom.js
          frame.css highlight.js icon.svg index.html inline.js main.js
          markdown.js rig.css rig.js)
add_custom_command(
  OUTPUT files.cc
  COMMAND "${CMAKE_COMMAND}" "-DFILES=${files}" -DOUTPUT=files.cc
          -P "${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake"
  DEPENDS embed.cmake ${files}
  COMMENT "Embedding the page"
  VERBATIM)
motley_library(page SOURCES "${CMAKE_CURRENT_BINARY_DIR}/files.cc" DEPS motley_base)
