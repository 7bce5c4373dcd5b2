motley_test(api SOURCES http_routes_test.cc image_intake_test.cc inputs_test.cc
                        text_filters_test.cc
                DEPS motley_api)
