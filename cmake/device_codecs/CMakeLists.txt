# Added by serve_add_device_codecs, to compile the scheme in `header` as the object library `name`.
# It is a directory because only a directory can enable a language, which the user's project then need not do.
enable_language(CUDA)
_serve_write_codecs_source(${CMAKE_CURRENT_BINARY_DIR}/codecs.cu ${name} "${header}")
_serve_add_cuda_objects(${name} ${CMAKE_CURRENT_BINARY_DIR}/codecs.cu)
