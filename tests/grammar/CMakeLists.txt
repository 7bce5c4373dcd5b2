motley_test(grammar
  SOURCES gbnf_test.cc json_schema_test.cc DEPS motley_grammar)
