# Builds the library for Apple silicon with Zig's Clang and its copy of the system's headers (PyPI: ziglang).
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
execute_process(COMMAND python -c "import ziglang; print(*ziglang.__path__, end='')" OUTPUT_VARIABLE zig)
# Zig would first compile runtimes of its own, which takes longer than the library does.
set(CMAKE_C_COMPILER ${zig}/zig cc -target aarch64-macos.11.0 -rtlib=none -fno-sanitize=undefined -g0)
