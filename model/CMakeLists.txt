add_subdirectory(gguf)
add_subdirectory(architectures)
add_subdirectory(tokenizer)
add_subdirectory(hub)
