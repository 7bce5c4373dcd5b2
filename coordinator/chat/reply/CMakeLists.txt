motley_library(reply
  SOURCES call_grammar.cc call_reader.cc loose_json.cc reply_constraint.cc
          reply_parser.cc tool.cc
  DEPS motley_base motley_grammar motley_tokenizer)
