pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET hiredis)
add_executable(ingest ingest.c)
set_target_properties(ingest PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(ingest PRIVATE cal_shared PkgConfig::HIREDIS Threads::Threads)

add_library(solves MODULE solves.c)
set_target_properties(solves PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(solves PRIVATE cal_shared)

add_library(loops MODULE loops.c)
set_target_properties(loops PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(loops PRIVATE cal_shared)
