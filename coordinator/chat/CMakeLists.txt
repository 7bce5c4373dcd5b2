add_subdirectory(grammar)
add_subdirectory(jinja)
add_subdirectory(reply)

motley_library(chat
  SOURCES chat_template.cc usual_formats.cc
  DEPS motley_gguf motley_grammar motley_jinja motley_tokenizer
       nlohmann_json::nlohmann_json)
