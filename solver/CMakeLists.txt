file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(cal_solver OBJECT ${sources})
target_link_libraries(cal_solver PUBLIC m PkgConfig::UTF8PROC)

# Only these files may use the wider instructions; kernels/dispatch.c asks the processor first.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set_source_files_properties(kernels/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c;-mpopcnt")
  set_source_files_properties(
    kernels/avx512.c PROPERTIES COMPILE_OPTIONS "-mavx512bw;-mavx512dq;-mavx512vl;-mpopcnt")
endif()

# Without these the loops of methods/lanes.h stay scalar. They change no result.
file(GLOB numeric CONFIGURE_DEPENDS methods/*.c apply/*.c apply/*/*.c passes/*/*.c)
set_source_files_properties(${numeric} PROPERTIES COMPILE_OPTIONS
                                                  "-fno-trapping-math;-fno-math-errno")
