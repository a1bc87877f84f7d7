find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(cal_python MODULE ${sources})
target_link_libraries(cal_python PRIVATE cal_client Python::Module)
# Python's slot tables hold functions as data pointers, as POSIX allows.
target_compile_options(cal_python PRIVATE -Wno-pedantic)
set_target_properties(cal_python PROPERTIES OUTPUT_NAME _native)

add_library(cal_python_blas MODULE ../blas/module.c)
target_link_libraries(cal_python_blas PRIVATE cal_blas Python::Module)
set_target_properties(cal_python_blas PROPERTIES OUTPUT_NAME _blas)

set(package ${PROJECT_BINARY_DIR}/python/calibrant)
foreach(module cal_python cal_python_blas)
  # The stable ABI: one build serves every Python from 3.11 on.
  target_compile_definitions(${module} PRIVATE Py_LIMITED_API=0x030B0000)
  target_link_options(${module} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${module} PROPERTIES PREFIX "" SUFFIX .abi3.so
                                             LIBRARY_OUTPUT_DIRECTORY ${package})
endforeach()

# Links complete the package in the build folder, for PYTHONPATH=build/python.
file(GLOB entries CONFIGURE_DEPENDS calibrant/[a-z]* calibrant/_*.py calibrant/_*.pyi)
file(MAKE_DIRECTORY ${package})
foreach(entry ${entries} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  get_filename_component(name ${entry} NAME)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS cal_python cal_python_blas DESTINATION calibrant COMPONENT python)
  install(TARGETS calibrant calibrantd DESTINATION calibrant/bin COMPONENT python)
  install(FILES _calibrant_commands.py DESTINATION . COMPONENT python)
  # A wheel holds no links, so the library has only the name by which programs load it.
  install(TARGETS cal_shared LIBRARY DESTINATION calibrant/lib COMPONENT python NAMELINK_SKIP)
  install(FILES ${header} DESTINATION calibrant/include COMPONENT python)
endif()
