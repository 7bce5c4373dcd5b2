motley_library(hub
  SOURCES catalog.cc checkpoint_config.cc convert.cc
          downloader.cc encoder_map.cc http.cc
          json.cc mapped_tensor.cc names.cc
          ollama_manifest.cc ollama_name.cc ollama_pull.cc ollama_store.cc
          partial_file.cc pull.cc repository.cc safetensors.cc shelf.cc store.cc
          store_files.cc tensor_map.cc text_metadata.cc vocabulary.cc
  DEPS motley_architectures motley_gguf motley_tokenizer CURL::libcurl
       nlohmann_json::nlohmann_json OpenSSL::Crypto protobuf::libprotobuf)
