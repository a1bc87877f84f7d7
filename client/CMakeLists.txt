# The pkg-config modules that libcalibrant links. The installed package files follow this list.
set(library_modules ${MSGPACK_MODULE_NAME} jansson libutf8proc openssl)
pkg_check_modules(calibrant_deps REQUIRED IMPORTED_TARGET ${library_modules})
set(library_links PkgConfig::calibrant_deps Threads::Threads m)

file(GLOB sources CONFIGURE_DEPENDS lib/*.c lib/*.h)
add_library(cal_client_objects OBJECT ${sources})
set_target_properties(cal_client_objects PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(cal_client_objects PRIVATE ${library_links})
set(objects $<TARGET_OBJECTS:cal_client_objects> $<TARGET_OBJECTS:cal_proto>
            $<TARGET_OBJECTS:cal_solver>)

# The one header that users see.
file(GLOB public_headers CONFIGURE_DEPENDS ../solver/*/public.h lib/public.h)
set(header ${PROJECT_BINARY_DIR}/include/calibrant.h)
add_custom_command(
  OUTPUT ${header}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DHEADERS=${public_headers}"
          -DVERSION=${PROJECT_VERSION} -DOUT=${header}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/package/join_headers.cmake
  DEPENDS ${public_headers} package/join_headers.cmake
  VERBATIM)
add_custom_target(cal_header DEPENDS ${header})

add_library(cal_shared SHARED ${objects})
# Raise the number when a public struct changes, so that no older program loads this library.
set_target_properties(cal_shared PROPERTIES EXPORT_NAME calibrant SOVERSION 1)
# Its threads and fork handlers run its code, so dlclose must not unmap it.
target_link_options(cal_shared PRIVATE LINKER:-z,nodelete)
add_library(cal_static STATIC ${objects})
set_target_properties(cal_static PROPERTIES EXPORT_NAME static)
foreach(library cal_shared cal_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME calibrant LINKER_LANGUAGE C)
  target_link_libraries(${library} PRIVATE ${library_links})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  add_dependencies(${library} cal_header)
endforeach()

# The library with its internals in reach, for the command and the tests.
add_library(cal_client INTERFACE)
target_link_libraries(cal_client INTERFACE cal_static ${library_links})

file(GLOB sources CONFIGURE_DEPENDS cli/*.c)
add_executable(calibrant ${sources})
target_link_libraries(calibrant PRIVATE cal_client)
install(TARGETS calibrant)

option(CALIBRANT_EXAMPLES "Build the examples, which need zlib" ${CALIBRANT_TESTS})
if(CALIBRANT_EXAMPLES)
  add_subdirectory(examples)
endif()

option(CALIBRANT_PYTHON "Build the Python package" ${CALIBRANT_TESTS})
if(CALIBRANT_PYTHON OR CALIBRANT_TESTS)
  add_subdirectory(blas)
endif()
if(CALIBRANT_PYTHON)
  add_subdirectory(python)
endif()

include(package/install.cmake)
