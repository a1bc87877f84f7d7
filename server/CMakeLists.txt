pkg_check_modules(LIBUV REQUIRED IMPORTED_TARGET libuv)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(LIBPQ REQUIRED IMPORTED_TARGET libpq>=14)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)

file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
list(FILTER sources EXCLUDE REGEX "/(main|allocator)\\.c$")
file(GLOB page CONFIGURE_DEPENDS web/*.html web/*.css web/*.js web/*.svg)
add_custom_command(
  OUTPUT page.c
  COMMAND ${CMAKE_COMMAND} -DOUT=page.c "-DFILES=${page}" -P ${CMAKE_CURRENT_SOURCE_DIR}/web/embed.cmake
  DEPENDS ${page} web/embed.cmake
  VERBATIM)
add_library(cal_server STATIC ${sources} page.c)
target_link_libraries(cal_server PUBLIC cal_core PkgConfig::LIBUV PkgConfig::SQLITE PkgConfig::LIBPQ
                                        PkgConfig::MICROHTTPD PkgConfig::SYSTEMD Threads::Threads)

add_executable(calibrantd main.c allocator.c)
target_link_options(calibrantd PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free)
target_link_libraries(calibrantd PRIVATE cal_server)
install(TARGETS calibrantd)
