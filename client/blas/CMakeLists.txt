# The archive of the build without threads comes first. Linked in and hidden, it starts no thread
# and shares no symbol with the BLAS of NumPy or PyTorch.
find_library(OPENBLAS_LIBRARY NAMES libopenblas.a openblas PATH_SUFFIXES openblas-serial REQUIRED)
find_path(OPENBLAS_INCLUDE_DIR f77blas.h PATH_SUFFIXES openblas-serial openblas REQUIRED)

add_library(cal_blas STATIC openblas.c threads.c)
target_link_options(cal_blas INTERFACE LINKER:--wrap=blas_memory_alloc,--wrap=blas_memory_free
                                       LINKER:--wrap=getenv)
target_include_directories(cal_blas SYSTEM PRIVATE ${OPENBLAS_INCLUDE_DIR})
target_link_libraries(cal_blas PRIVATE ${OPENBLAS_LIBRARY} Threads::Threads m)
