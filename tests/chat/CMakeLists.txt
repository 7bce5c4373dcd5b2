motley_library(render_json SOURCES render_json.cc DEPS motley_chat)
target_compile_options(motley_render_json PRIVATE -O0)

motley_test(chat SOURCES chat_template_test.cc DEPS motley_render_json)
motley_test(reply SOURCES reply_test.cc DEPS motley_reply)

# For tests/e2e/test_jinja.py.
add_executable(render_templates render_templates.cc)
target_link_libraries(render_templates PRIVATE motley_render_json)
set_target_properties(render_templates PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
