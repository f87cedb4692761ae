# The C tests. `ctest` runs each program once for each back end, and one that the machine lacks is skipped.
include_directories(.)

# ---- What only tests link ----

function(nf_add_support name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE nf_settings)
endfunction()

# The linker diverts calls of these functions to the target's own (support/wrap.h).
function(nf_wrap target scope)
  list(TRANSFORM ARGN PREPEND LINKER:--wrap=)
  target_link_options(${target} ${scope} ${ARGN})
endfunction()

nf_add_support(test_harness support/harness.c support/ranks.c)

nf_add_support(test_instruments support/instruments.c support/ownership.c)
nf_wrap(test_instruments INTERFACE
  nf_open_arena nf_open_rank nf_allocate_lasting nf_base_before nf_all_to_all nf_local_barrier)

nf_add_support(test_faults support/faults_allocations.c support/faults_clients.c support/faults_jobs.c)
nf_wrap(test_faults INTERFACE
  malloc calloc realloc aligned_alloc posix_memalign free mmap munmap pthread_create dlopen dlsym)

# The library with those instruments, for Python's tests. It is built whenever the library is, and lies beside it.
add_library(nearfield_test SHARED)
target_link_libraries(nearfield_test PRIVATE nf_objects test_instruments)
target_link_options(nearfield_test PRIVATE LINKER:--no-undefined)
set_target_properties(nearfield_test PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(nearfield nearfield_test)

# ---- Declaring a test ----

function(nf_add_run program back_end)
  add_test(NAME ${program}.${back_end} COMMAND ${program} ${back_end} ${ARGN})
  set_tests_properties(${program}.${back_end} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

# nf_add_test(program SOURCES... [ON back ends] [LINK support] [WRAP functions])
# A program links the library's objects, and lies in the top folder, where the CUDA plug-in is looked for.
function(nf_add_test program)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "ON;LINK;WRAP")
  add_executable(${program} ${test_UNPARSED_ARGUMENTS})
  target_link_libraries(${program} PRIVATE nf_objects test_harness test_instruments ${test_LINK})
  nf_wrap(${program} PRIVATE ${test_WRAP})
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  if(TARGET nearfield_cuda)
    add_dependencies(${program} nearfield_cuda)
  endif()
  foreach(back_end ${test_ON})
    nf_add_run(${program} ${back_end})
  endforeach()
endfunction()

# ---- The device table's operations ----

file(GLOB operations CONFIGURE_DEPENDS ops/conform_*.c)
nf_add_test(conformance ops/conformance.c ops/samples.c ops/sample_codes.c ops/beam_search_reference.c
  index/invariants.c ${operations} ON avx2 neon cuda cuda-portable cuda-direct)
# The large cases take minutes under a sanitizer, and the vector back ends still take them through the shared code.
if(NF_SANITIZE)
  set(quick --quick)
endif()
# The code that all of a CPU's back ends share runs once, under avx2 or neon.
nf_add_run(conformance avx512 --differing)
nf_add_run(conformance scalar --differing ${quick})
nf_add_run(conformance cpu-direct --differing ${quick})

# With the shared memory of a T4 and of an L4. The first also lacks memory pools, as a virtual GPU may.
add_test(NAME conformance.cuda-64-kb COMMAND conformance cuda --quick --shared-kb=64 --no-pools)
add_test(NAME conformance.cuda-100-kb COMMAND conformance cuda --quick --shared-kb=100)
set_tests_properties(conformance.cuda-64-kb conformance.cuda-100-kb PROPERTIES SKIP_RETURN_CODE 77)

nf_add_test(tour ops/tour.c ON cpu cuda)

# ---- The library, folder by folder ----

nf_add_test(interface runtime/interface.c ON cpu cuda)
nf_add_test(limits runtime/limits.c ON cpu cuda)
nf_add_test(system runtime/system.c ON cpu)
nf_add_test(ownership comm/ownership.c ON cpu cuda)
nf_add_test(container io/container.c ON cpu cuda)
nf_add_test(models io/models.c ON cpu cuda)
file(GLOB sparse CONFIGURE_DEPENDS sparse/*.c)
nf_add_test(sparse ${sparse} ON cpu cuda)
file(GLOB index CONFIGURE_DEPENDS index/index_*.c)
nf_add_test(index_store ${index} index/invariants.c ON cpu mock cuda LINK test_faults)

# Each of these runs on several devices and processes.
file(GLOB groups CONFIGURE_DEPENDS */group*.c)
foreach(source ${groups})
  cmake_path(GET source STEM program)
  nf_add_test(${program} ${source} ON cpu cuda)
endforeach()

# ---- Faults of the system ----

nf_add_test(faults runtime/faults.c LINK test_faults WRAP fsync)
nf_add_test(faults_saves io/faults_saves.c LINK test_faults WRAP open pwrite fsync linkat rename)
nf_add_test(faults_threads runtime/faults_threads.c LINK test_faults)
# Under AddressSanitizer these take about 40 s more, so they are left to be run by hand.
if(NOT NF_SANITIZE)
  nf_add_run(faults cpu --quick)
  nf_add_run(faults mock --quick)
  nf_add_run(faults cuda --quick)
  nf_add_run(faults_saves cpu)
  nf_add_run(faults_threads mock)
  nf_add_run(faults_threads cuda)
endif()

# ---- Other cards ----

# The plug-in's runtime is compiled as host code, and needs only CUDA's headers.
if(TARGET nearfield_cuda)
  enable_language(CXX)
  get_directory_property(cuda_headers DIRECTORY ../src/cuda DEFINITION CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES)
  nf_add_test(cards cuda/cards.c cuda/mock_cards.cu support/faults_clients.c support/faults_jobs.c ON cuda
    WRAP dlopen dlsym nf_system_has_gpu_driver)
  set_source_files_properties(cuda/mock_cards.cu PROPERTIES LANGUAGE CXX)
  target_compile_features(cards PRIVATE cxx_std_17)
  target_include_directories(cards SYSTEM PRIVATE ${cuda_headers})
endif()

# ---- Programs that see only the public interface ----

# One program for each release, built with that release's header.
file(GLOB headers CONFIGURE_DEPENDS release/*/nearfield.h)
foreach(header ${headers})
  cmake_path(GET header PARENT_PATH record)
  cmake_path(GET record FILENAME release)
  add_executable(released_${release} release/released.c)
  target_include_directories(released_${release} BEFORE PRIVATE ${record})
  target_link_libraries(released_${release} PRIVATE nf_settings nearfield)
  nf_add_run(released_${release} cpu ${record}/saved)
  nf_add_run(released_${release} cuda ${record}/saved)
endforeach()

# tests/install runs map.c, against an installed library.
add_executable(example ${PROJECT_SOURCE_DIR}/examples/neighbors.c)
add_executable(example_map ${PROJECT_SOURCE_DIR}/examples/map.c)
target_link_libraries(example PRIVATE nf_settings nearfield)
target_link_libraries(example_map PRIVATE nf_settings nearfield)
add_test(NAME example COMMAND example)
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION "^row 1 at 0.25\nrow 4 at 0.75\n$")

# Compiled for its warnings and for clang-tidy, where there is an MPI. tests/comm/test_ranks.py runs it.
if(NOT CMAKE_CROSSCOMPILING)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(MPI_C_FOUND)
  add_library(example_ranks OBJECT ${PROJECT_SOURCE_DIR}/examples/ranks.c)
  target_link_libraries(example_ranks PRIVATE nf_settings MPI::MPI_C)
endif()
