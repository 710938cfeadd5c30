# microtune_add_model(<name> MODEL <file> BOARD <name or profile> [LOG <file>]
#                     [OPTIONS <more options of `microtune export`>...] [DEPENDS <file>...])
#
# Makes the library <name>::model, and makes it again when any of those files changes.
# The export runs while CMake configures, since only then is it known which sources there are.

cmake_minimum_required(VERSION 3.13...3.25)
find_program(MICROTUNE_EXECUTABLE microtune NO_CMAKE_FIND_ROOT_PATH)

function(microtune_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;BOARD;LOG" "OPTIONS;DEPENDS")
  if(NOT arg_MODEL OR NOT arg_BOARD OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Call microtune_add_model(<name> MODEL <file> BOARD <board> ...).")
  endif()
  if(NOT MICROTUNE_EXECUTABLE)
    message(FATAL_ERROR "microtune is not on the PATH. Set MICROTUNE_EXECUTABLE.")
  endif()

  set(out "${CMAKE_CURRENT_BINARY_DIR}/microtune/${name}")
  set(command "${MICROTUNE_EXECUTABLE}" export "${arg_MODEL}" --board "${arg_BOARD}"
              --name "${name}" --out "${out}" --json ${arg_OPTIONS})
  if(arg_LOG)
    list(APPEND command --log "${arg_LOG}")
  endif()

  # A board is a file only if it is the user's own, and PyTorch keeps weights in MODEL.data.
  execute_process(COMMAND "${MICROTUNE_EXECUTABLE}" --version OUTPUT_VARIABLE version)
  set(inputs "${version} ${command}")
  foreach(file IN ITEMS "${arg_MODEL}" "${arg_MODEL}.data" "${arg_BOARD}" ${arg_LOG} ${arg_DEPENDS})
    get_filename_component(path "${file}" ABSOLUTE)
    if(EXISTS "${path}" AND NOT IS_DIRECTORY "${path}")
      file(SHA256 "${path}" hash)
      string(APPEND inputs " ${hash}")
      set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
    endif()
  endforeach()

  set(stamp "${out}.inputs")
  set(exported "")
  if(EXISTS "${stamp}" AND EXISTS "${out}/CMakeLists.txt")
    file(READ "${stamp}" exported)
  endif()
  if(NOT exported STREQUAL inputs)
    message(STATUS "microtune: exporting ${arg_MODEL}")
    file(REMOVE "${stamp}")
    file(MAKE_DIRECTORY "${out}")
    execute_process(COMMAND ${command} WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
                    OUTPUT_FILE "${out}.json" RESULT_VARIABLE status)
    if(NOT status EQUAL 0)
      message(FATAL_ERROR "microtune could not export ${arg_MODEL}. Its reason is above.")
    endif()
    file(WRITE "${stamp}" "${inputs}")
  endif()

  add_subdirectory("${out}" "${out}.build")
  target_compile_options(${name}_model PRIVATE -O2)
endfunction()
