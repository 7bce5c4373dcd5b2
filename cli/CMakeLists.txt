# What can be tested without a model.
motley_library(cli
  SOURCES command_line.cc llama_flags.cc server_records.cc variables.cc
  DEPS motley_base)
target_include_directories(motley_cli SYSTEM PRIVATE "${CLI11_INCLUDE_DIR}")
# It runs once, and takes far longer to optimise than to run.
set_source_files_properties(command_line.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(motley
  access.cc bench.cc bench_model.cc bench_trial.cc client.cc connect.cc
  console.cc convert.cc doctor.cc input_files.cc line_editor.cc list.cc
  logit_spool.cc main.cc model_check.cc model_loader.cc ollama_settings.cc
  perplexity.cc plan.cc probes.cc progress_display.cc pull.cc run.cc scores.cc
  serve.cc server.cc status.cc tokenize.cc topology.cc worker.cc)
target_link_libraries(motley PRIVATE
  motley_api motley_chat motley_cli motley_engine motley_gguf motley_hub
  motley_tokenizer motley_topology PkgConfig::libedit)
add_dependencies(motley motley-worker-cpu)
