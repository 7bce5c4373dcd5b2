motley_test(hosts SOURCES hosts_test.cc DEPS motley_hosts motley_tiny_model)
