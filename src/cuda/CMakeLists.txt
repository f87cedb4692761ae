# The CUDA plug-in. It sits beside the core library, which loads it on first use.
set(CMAKE_CUDA_ARCHITECTURES 80)
enable_language(CUDA)

include(architectures.cmake)

file(GLOB_RECURSE portable CONFIGURE_DEPENDS *.cu)
file(GLOB hopper CONFIGURE_DEPENDS sm90/*.cu)
list(REMOVE_ITEM portable ${hopper})
set_source_files_properties(${portable} PROPERTIES COMPILE_OPTIONS "${targets}")
# IEEE square roots and divisions are calls, which would serialise wgmma; the error bound has slack for two ulps.
set_source_files_properties(${hopper} PROPERTIES
  COMPILE_OPTIONS "--generate-code=arch=compute_90a,code=sm_90a;--prec-sqrt=false;--prec-div=false")

# These files of the core share no state with the rest, so the plug-in carries a copy and imports nothing.
set(runtime ${sources})
list(FILTER runtime INCLUDE REGEX "/src/(runtime/[^/]*|ops/buckets|steps)\\.c$")

add_library(nearfield_cuda MODULE ${portable} ${hopper} ${runtime})
target_link_libraries(nearfield_cuda PRIVATE nf_settings)
target_compile_options(nearfield_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all;-Xcompiler=-Wall,-Wextra>")
target_link_options(nearfield_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
set_target_properties(nearfield_cuda PROPERTIES
  CUDA_STANDARD 17
  CUDA_ARCHITECTURES OFF
  CUDA_RUNTIME_LIBRARY Static
  CUDA_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The same objects again, with a witness that names each launch for tests/cuda/sanitize.py.
if(NF_TESTS)
  set(watched __cudaRegisterFunction __cudaGetKernel __cudaLaunchKernel cudaLaunchKernel cudaMallocFromPoolAsync)
  list(TRANSFORM watched PREPEND LINKER:--wrap=)
  add_library(nearfield_witness MODULE ${PROJECT_SOURCE_DIR}/tests/support/witness.cu $<TARGET_OBJECTS:nearfield_cuda>)
  add_dependencies(nearfield_witness nearfield_cuda)
  target_link_libraries(nearfield_witness PRIVATE nf_settings)
  target_link_options(nearfield_witness PRIVATE ${watched} LINKER:--exclude-libs,ALL LINKER:--no-undefined)
  set_target_properties(nearfield_witness PROPERTIES
    CUDA_STANDARD 17
    CUDA_RUNTIME_LIBRARY Static
    CUDA_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
