# microtune's runtime as a Zephyr application. A generated project adds runtime/ and model/.
cmake_minimum_required(VERSION 3.20.0)
find_package(Zephyr REQUIRED HINTS $ENV{ZEPHYR_BASE})
project(microtune C ASM)

file(GLOB sources CONFIGURE_DEPENDS src/*.c model/*.c model/*.S)
if(NOT CONFIG_MICROTUNE_DEMO)
  list(APPEND sources runtime/mt_link.c runtime/mt_server.c)
endif()
target_sources(app PRIVATE ${sources})
target_include_directories(app PRIVATE runtime)
target_compile_options(app PRIVATE "SHELL:-include \"${CMAKE_CURRENT_SOURCE_DIR}/definitions.h\"")
zephyr_linker_sources(RAM_SECTIONS fast_ram.ld)
