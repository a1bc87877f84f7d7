target_link_libraries(compensate_test PRIVATE cal_blas)
target_link_options(compensate_test PRIVATE LINKER:--wrap=malloc,--wrap=calloc)
