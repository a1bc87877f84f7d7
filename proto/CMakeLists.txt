file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
add_library(cal_proto OBJECT ${sources})
target_link_libraries(cal_proto PUBLIC cal_solver PkgConfig::MSGPACK PkgConfig::JANSSON
                                       PkgConfig::OPENSSL PkgConfig::UTF8PROC)

# Both layers as one archive, for the programs and the tests.
add_library(cal_core STATIC)
target_link_libraries(cal_core PUBLIC cal_proto cal_solver)
