find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(cal_python MODULE ${sources})
target_link_libraries(cal_python PRIVATE cal_client Python::Module)
# The stable ABI: one build serves every Python from 3.11 on.
target_compile_definitions(cal_python PRIVATE Py_LIMITED_API=0x030B0000)
# Python's slot tables hold functions as data pointers, as POSIX allows.
target_compile_options(cal_python PRIVATE -Wno-pedantic)
target_link_options(cal_python PRIVATE LINKER:--exclude-libs,ALL)
set(package ${PROJECT_BINARY_DIR}/python/calibrant)
set_target_properties(cal_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
                                            LIBRARY_OUTPUT_DIRECTORY ${package})

# Links complete the package in the build folder, for PYTHONPATH=build/python.
file(GLOB entries CONFIGURE_DEPENDS calibrant/[a-z]* calibrant/_*.py calibrant/_*.pyi)
file(MAKE_DIRECTORY ${package})
foreach(entry ${entries} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  get_filename_component(name ${entry} NAME)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS cal_python DESTINATION calibrant COMPONENT python)
  install(TARGETS calibrant calibrantd DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  # The package starts its own copy, whatever PATH holds.
  install(TARGETS calibrantd DESTINATION calibrant/bin COMPONENT python)
endif()
