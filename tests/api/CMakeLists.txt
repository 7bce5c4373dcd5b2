motley_test(api SOURCES held_stream_test.cc http_routes_test.cc
                        image_intake_test.cc inputs_test.cc text_filters_test.cc
                DEPS motley_api)
motley_test(models SOURCES model_pool_test.cc DEPS motley_api)
