add_subdirectory(page)

motley_library(listener SOURCES listener.cc resolver.cc DEPS motley_base)

# Only the interfaces of the engine, the tokenizer and the chat template are
# used here, so tests link fakes in their place.
motley_library(api
  SOURCES allowance.cc attachments.cc chat_form.cc conversation.cc
          history.cc request_options.cc
          dialect.cc embedding.cc generation.cc grpc_dialect.cc grpc_server.cc
          client_socket.cc gate.cc http_guard.cc
          http_connection.cc http_routes.cc http_server.cc image_intake.cc
          infill.cc json.cc line_filter.cc llama_dialect.cc
          model_card.cc model_pool.cc model_routes.cc models.cc
          openai_dialect.cc
          prompt_fields.cc service.cc text_filters.cc
          anthropic_dialect.cc ollama_dialect.cc responses_dialect.cc
          translation.cc metrics.cc page_routes.cc url_escapes.cc
  DEPS motley_base motley_hub motley_images motley_listener motley_public_proto
       motley_reply Boost::headers OpenSSL::Crypto OpenSSL::SSL
       nlohmann_json::nlohmann_json "${GRPC_REFLECTION_LIBRARY}")
target_link_libraries(motley_api
  PUBLIC motley_topology PRIVATE motley_page PkgConfig::prometheus)
