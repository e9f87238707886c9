add_part(ops "ops;ops/cpu_fallbacks" formats libtorch)
add_part(device device base libtorch ${CMAKE_DL_LIBS})
