// Finds cuBLAS. It is a source of its own so that the tests' emulation can take its place.

#include <dlfcn.h>
#include <fmt/format.h>

#include "kernels/cuda/blas.hpp"

namespace serve::detail::gpu {
namespace {

/// On the loader's path, or else where the toolkit was when this was built. It is never closed.
void* open_cublas() {
  const std::string file = fmt::format("libcublas.so.{}", CUDART_VERSION / 1000);
  for (const std::string& path : {file, SERVE_CUDA_LIBRARY_DIR "/" + file}) {
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  refuse(fmt::format("find {}: add its folder to LD_LIBRARY_PATH", file));
}

}  // namespace

void* cublas_function(const char* name) {
  static void* const library = open_cublas();
  void* function = dlsym(library, name);
  if (function == nullptr) refuse(fmt::format("find {} in cuBLAS", name));
  return function;
}

}  // namespace serve::detail::gpu
