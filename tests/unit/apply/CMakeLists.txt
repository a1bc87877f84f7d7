foreach(test compensate_test blocks_test)
  target_link_libraries(${test} PRIVATE cal_blas)
  target_link_options(${test} PRIVATE LINKER:--wrap=malloc,--wrap=calloc)
endforeach()
