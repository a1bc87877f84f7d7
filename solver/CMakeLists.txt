file(GLOB sources CONFIGURE_DEPENDS */*.c)
add_library(cal_solver OBJECT ${sources})
target_link_libraries(cal_solver PUBLIC m)
