# Each NAME_fuzz.c is a libFuzzer target with seeds in seeds/NAME, and with NAME.dict if that
# exists. It links solver/ and proto/; add what else it needs below. run.sh builds and runs them.
file(GLOB targets CONFIGURE_DEPENDS *_fuzz.c)
add_custom_target(fuzzers)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  # Other builds only compile a target, which keeps it in reach of the warnings and the linter.
  if(CALIBRANT_SANITIZE MATCHES "fuzzer")
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source})
  endif()
  target_link_libraries(${name} PRIVATE cal_core)
  add_dependencies(fuzzers ${name})
endforeach()

target_sources(npy_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/client/cli/npy.c)
foreach(name id queue unsent wait writer)
  target_sources(unsent_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/client/lib/${name}.c)
endforeach()
target_link_libraries(wire_fuzz PRIVATE cal_server)
target_link_libraries(archive_fuzz PRIVATE cal_server)
