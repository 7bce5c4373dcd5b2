motley_library(jinja
  SOURCES access.cc budget.cc builtins.cc evaluator.cc expression_parser.cc
          format.cc lexer.cc loop.cc methods.cc operators.cc parser.cc
          predicates.cc print.cc scalar_filters.cc sequence_filters.cc
          string_algorithms.cc text.cc value.cc
  DEPS motley_base motley_gguf motley_tokenizer PkgConfig::utf8proc)
