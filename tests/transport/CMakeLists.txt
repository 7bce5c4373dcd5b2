motley_test(transport SOURCES transport_test.cc DEPS motley_transport)
