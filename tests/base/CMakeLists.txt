motley_test(base SOURCES base_test.cc DEPS motley_base)
