nanobind_add_module(_exchange NOMINSIZE exchange.cpp)
target_include_directories(_exchange SYSTEM PRIVATE "${numpy_include}")
target_compile_options(_exchange PRIVATE -Wall -Wextra)

install(TARGETS _exchange LIBRARY DESTINATION memory/interop)
