motley_library(grammar
  SOURCES automaton.cc characters.cc edition.cc gbnf.cc grammar.cc
          json_schema.cc network.cc number_range.cc pattern.cc
          schema_reader.cc token_index.cc
  DEPS motley_base motley_tokenizer nlohmann_json::nlohmann_json)
