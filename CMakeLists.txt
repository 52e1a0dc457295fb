cmake_minimum_required(VERSION 3.20)
project(tensor_primitives LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import numpy; print(numpy.get_include(), end='')"
  OUTPUT_VARIABLE numpy_include COMMAND_ERROR_IS_FATAL ANY)

set(native primitives/engines/cpu/native)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${native}/*.cpp)
list(FILTER sources EXCLUDE REGEX "/kernels\\.cpp$")
file(GLOB_RECURSE kernels ${native}/kernels.cpp)

# threadpoolctl finds the library by this file name.
nanobind_add_module(_tensor_primitives NOMINSIZE ${sources})
target_include_directories(_tensor_primitives PRIVATE ${native} memory/interop/native)
target_include_directories(_tensor_primitives SYSTEM PRIVATE "${numpy_include}")
target_compile_options(_tensor_primitives PRIVATE -Wall -Wextra)
target_link_libraries(_tensor_primitives PRIVATE Threads::Threads)

# Most of the time for each file goes to the headers that they all share.
set_target_properties(_tensor_primitives PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# This one defines NumPy's table, which the others declare.
set_source_files_properties(${native}/binding/module.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(TARGET nanobind-static)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

# The compiler fuses nothing, so that every instruction set gives the same bits.
function(add_kernels isa)
  # Versions of CMake put their own -std in different places, and ccache would build for each.
  unset(CMAKE_CXX_STANDARD)
  add_library(${isa} OBJECT ${kernels})
  target_include_directories(${isa} PRIVATE ${native})
  target_compile_definitions(${isa} PRIVATE ISA=${isa})
  target_compile_options(${isa} PRIVATE
    -std=gnu++20 -Wall -ffp-contract=off -fno-trapping-math ${ARGN})
  target_link_libraries(_tensor_primitives PRIVATE ${isa})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # SSE4.2 is the least that NumPy itself asks for. GCC's own AVX-512 headers trip its warning.
  add_kernels(portable -msse4.2)
  add_kernels(avx2 -mavx2 -mf16c -mfma)
  add_kernels(avx512 -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi -mbmi2 -mf16c -mfma
    -mprefer-vector-width=512 -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
else()
  add_kernels(portable)
endif()

install(TARGETS _tensor_primitives LIBRARY DESTINATION ${native})

add_subdirectory(memory/interop/native)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  foreach(extension _tensor_primitives _exchange)
    target_sources(${extension} PRIVATE ${PROJECT_SOURCE_DIR}/memory/interop/native/daemon.cpp)
    target_link_options(${extension} PRIVATE LINKER:--wrap=__gxx_personality_v0)
  endforeach()
endif()
