# Installs the library, its header, and the files by which pkg-config and CMake find them.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/calibrant)
list(JOIN library_modules " " required_modules)

install(FILES ${header} TYPE INCLUDE)
foreach(kind shared static)
  install(TARGETS cal_${kind} EXPORT calibrant-${kind})
  install(EXPORT calibrant-${kind} NAMESPACE calibrant:: DESTINATION ${package_dir})
endforeach()

configure_file(package/calibrant-config.cmake.in calibrant-config.cmake @ONLY)
write_basic_package_version_file(calibrant-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/calibrant-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/calibrant-config-version.cmake
        DESTINATION ${package_dir})

# Paths are relative to the file, so that `cmake --install --prefix` and a moved tree both work.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(package/calibrant.pc.in calibrant.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/calibrant.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
