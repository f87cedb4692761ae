# Decides whether the CUDA plug-in can be built. If not, `no_plug_in` says why, in words that the library repeats.
macro(nf_do_without_cuda level reason)
  set(no_plug_in "${reason}")
  message(${level} "Building for the CPU alone: ${reason}")
  return() # from this file
endmacro()

if(APPLE)
  nf_do_without_cuda(STATUS "macOS has no CUDA")
elseif(NOT NF_CUDA)
  nf_do_without_cuda(STATUS "NF_CUDA was off")
endif()

# The version comes first: an old nvcc tends to fail CMake's own test, which would hide the cause.
if(CMAKE_CUDA_COMPILER)
  set(nvcc ${CMAKE_CUDA_COMPILER})
elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
  separate_arguments(nvcc NATIVE_COMMAND "$ENV{CUDACXX}")
else()
  find_program(nvcc nvcc PATHS ENV PATH ENV CUDA_PATH PATH_SUFFIXES bin NO_DEFAULT_PATH NO_CACHE)
endif()
execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
if(NOT banner MATCHES "release ([0-9.]+)")
  nf_do_without_cuda(STATUS "nvcc was not found")
endif()
set(release ${CMAKE_MATCH_1})
if(release VERSION_LESS 12.0)
  nf_do_without_cuda(WARNING "nvcc was from CUDA ${release}, and 12.0 or later is needed")
endif()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE) # so that the next run tries again
  nf_do_without_cuda(WARNING "nvcc ${release} did not work with the C++ compiler, which CUDAHOSTCXX chooses")
endif()
