cmake_minimum_required(VERSION 3.24)
file(STRINGS include/nearfield.h version_line REGEX "define NF_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(nearfield VERSION ${version} LANGUAGES C
  DESCRIPTION "Cluster, link, map and search large sets of vectors, on CPUs and GPUs")

option(NF_CUDA "Build the CUDA plug-in if nvcc 12.0 or later is found" ON)
option(NF_TESTS "Build the C tests" OFF)
option(NF_WERROR "Treat warnings as errors" OFF)
set(NF_SANITIZE "" CACHE STRING "Sanitizers for the C code, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${NF_WERROR})
find_package(Threads REQUIRED)

# Without contraction, a loop gives the same bits in its vector body and its remainder, wherever threads cut it.
add_library(nf_settings INTERFACE)
target_include_directories(nf_settings INTERFACE include src)
target_compile_definitions(nf_settings INTERFACE $<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
target_compile_options(nf_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wconversion;-Wno-sign-conversion;-Wvla;-Wstrict-prototypes>"
  "$<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes;-ffp-contract=off;-fno-math-errno>")
# New Clangs forget that C's enumerators are ints. Old ones know neither `#pragma GCC unroll` nor the idiom {0}.
if(CMAKE_C_COMPILER_ID MATCHES Clang AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  target_compile_options(nf_settings INTERFACE $<$<COMPILE_LANGUAGE:C>:-Wno-enum-float-conversion>)
elseif(CMAKE_C_COMPILER_ID MATCHES Clang)
  target_compile_options(nf_settings INTERFACE "$<$<COMPILE_LANGUAGE:C>:-Wno-unknown-pragmas;-Wno-missing-braces>")
endif()
target_link_libraries(nf_settings INTERFACE Threads::Threads ${CMAKE_DL_LIBS} m)
if(NF_SANITIZE)
  target_compile_options(nf_settings INTERFACE
    "$<$<COMPILE_LANGUAGE:C>:-g1;-fsanitize=${NF_SANITIZE};-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  target_link_options(nf_settings INTERFACE -fsanitize=${NF_SANITIZE})
endif()

# A folder of src/cpu/isa is compiled for its instruction set, on its own architecture only.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER sources EXCLUDE REGEX "/cpu/isa/avx(2|512)/")
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(FILTER sources EXCLUDE REGEX "/cpu/isa/neon/")
endif()
set(avx2 -mavx2 -mfma -mf16c)
set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
foreach(source ${sources})
  if(source MATCHES "/cpu/isa/(avx2|avx512)/")
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${${CMAKE_MATCH_1}}")
  endif()
endforeach()

if(APPLE)
  list(FILTER sources EXCLUDE REGEX "/src/runtime/linux.c$")
else()
  list(FILTER sources EXCLUDE REGEX "/src/runtime/macos.c$")
  set_source_files_properties(src/cpu/isa/neon/coarse.c PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+dotprod)
endif()

# The C tests link these objects, to reach what the library hides.
add_library(nf_objects OBJECT ${sources})
target_link_libraries(nf_objects PUBLIC nf_settings)

add_library(nearfield SHARED)
add_library(nearfield::nearfield ALIAS nearfield)
target_include_directories(nearfield INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(nearfield PRIVATE nf_objects)
target_link_options(nearfield PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--no-undefined>)

include(cmake/cuda.cmake)
set_source_files_properties(src/ops/entry.c PROPERTIES COMPILE_DEFINITIONS "NF_NO_PLUG_IN=\"${no_plug_in}\"")
if(NOT no_plug_in)
  add_subdirectory(src/cuda)
  set(plug_in nearfield_cuda)
endif()

if(SKBUILD)
  install(TARGETS nearfield ${plug_in} LIBRARY DESTINATION nearfield)
else()
  include(cmake/install.cmake)
endif()

if(NF_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
