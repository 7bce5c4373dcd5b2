motley_test(cli SOURCES command_line_test.cc DEPS motley_cli)
