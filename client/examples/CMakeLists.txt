find_package(ZLIB REQUIRED)
# The examples see the public header alone, as a user's program does.
set_directory_properties(PROPERTIES INCLUDE_DIRECTORIES "")

add_executable(example-stream stream.c)
target_link_libraries(example-stream PRIVATE cal_shared)

file(GLOB sources CONFIGURE_DEPENDS fashion/*.c)
add_executable(example-fashion ${sources})
target_link_libraries(example-fashion PRIVATE cal_shared ZLIB::ZLIB Threads::Threads m)
