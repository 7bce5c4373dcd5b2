motley_test(tokenizer SOURCES tokenizer_test.cc DEPS motley_tokenizer)
