add_subdirectory(page)

motley_library(listener SOURCES listener.cc resolver.cc DEPS motley_base)

# Only the interfaces of the engine, the tokenizer and the chat template are
# used here, so tests link fakes in their place.
motley_library(api
  SOURCES allowance.cc anthropic_dialect.cc attachments.cc chat_form.cc
          client_socket.cc conversation.cc dialect.cc embedding.cc gate.cc
          generation.cc grpc_dialect.cc grpc_server.cc history.cc
          http_connection.cc http_guard.cc http_routes.cc http_server.cc
          image_intake.cc infill.cc json.cc line_filter.cc llama_dialect.cc
          metrics.cc model_card.cc model_pool.cc model_routes.cc models.cc
          ollama_dialect.cc openai_dialect.cc page_routes.cc prompt_fields.cc
          request_options.cc responses_dialect.cc server_call.cc service.cc
          text_filters.cc translation.cc url_escapes.cc
  DEPS motley_base motley_hub motley_images motley_listener motley_public_proto
       motley_reply Boost::headers OpenSSL::Crypto OpenSSL::SSL
       nlohmann_json::nlohmann_json "${GRPC_REFLECTION_LIBRARY}")
target_link_libraries(motley_api
  PUBLIC motley_topology PRIVATE motley_page PkgConfig::prometheus)
