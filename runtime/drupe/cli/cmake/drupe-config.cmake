# Drupe's CMake package, which `drupe config --install PREFIX` wrote.
#
#   drupe::drupe, drupe::static
#       the shared and the static library
#   drupe_add_kernel(<target> <name> <spec> [CUSTOM <file.py>...])
#       generates <name>.h and a kernel, as a build step. The epilogue may name the files' steps
#   DRUPE_COMMAND
#       how that step runs `drupe`

get_filename_component(_drupe_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(DRUPE_COMMAND [==[@PYTHON@]==] -m drupe CACHE STRING "The command that runs drupe, as a list")

if(NOT TARGET drupe::drupe)
  add_library(drupe::drupe SHARED IMPORTED)
  set_target_properties(drupe::drupe PROPERTIES
    IMPORTED_LOCATION "${_drupe_prefix}/lib/@SONAME@"
    IMPORTED_SONAME "@SONAME@"
    INTERFACE_INCLUDE_DIRECTORIES "${_drupe_prefix}/include")
  add_library(drupe::static STATIC IMPORTED)
  set_target_properties(drupe::static PROPERTIES
    IMPORTED_LOCATION "${_drupe_prefix}/lib/libdrupe.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_drupe_prefix}/include"
    INTERFACE_LINK_LIBRARIES "pthread;m;dl")
endif()
unset(_drupe_prefix)

cmake_policy(PUSH)
if(POLICY CMP0116)
  cmake_policy(SET CMP0116 NEW)  # a depfile may hold absolute paths
endif()

function(drupe_add_kernel target name spec)
  cmake_parse_arguments(PARSE_ARGV 3 given "" "" CUSTOM)
  if(given_UNPARSED_ARGUMENTS OR given_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "Call drupe_add_kernel(<target> <name> <spec> [CUSTOM <file.py>...])")
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/drupe_kernels/${target}")
  set(stem "${folder}/${name}")

  # These two are written only when they change, so the kernel is generated again only then.
  file(GENERATE OUTPUT "${stem}.spec" CONTENT "${spec}\n${given_CUSTOM}\n")
  set(stamp "${CMAKE_BINARY_DIR}/drupe_kernels/drupe.stamp")
  if(NOT TARGET drupe_stamp)
    add_custom_target(drupe_stamp COMMAND ${DRUPE_COMMAND} gen --stamp "${stamp}"
      BYPRODUCTS "${stamp}" COMMENT "Checking whether Drupe has changed" VERBATIM)
  endif()

  set(options "")
  set(sources "")
  set(depfile "")
  foreach(file IN LISTS given_CUSTOM)
    get_filename_component(file "${file}" ABSOLUTE)
    list(APPEND sources "${file}")
    list(APPEND options --custom "${file}")
  endforeach()
  if(sources AND POLICY CMP0116)  # for the modules that those import
    list(APPEND options --depfile "${stem}.d")
    set(depfile DEPFILE "${stem}.d")
  endif()

  # The project's own compiler builds it, so the project need enable neither ASM nor C.
  set(language CXX)
  if(CMAKE_C_COMPILER_LOADED)
    set(language C)
  endif()
  # With CC="ccache gcc", CMake keeps the words after the first apart.
  separate_arguments(compiler UNIX_COMMAND "${CMAKE_${language}_COMPILER_ARG1}")
  list(PREPEND compiler "${CMAKE_${language}_COMPILER}")
  if(CMAKE_SYSROOT)
    list(APPEND compiler "--sysroot=${CMAKE_SYSROOT}")
  endif()

  set(objects "${stem}.o")
  set(texts "${stem}.S" "${stem}.h")
  set(commands COMMAND ${compiler} -c "${stem}.S" -o "${stem}.o")
  if(spec MATCHES "^[^,]*_[Aa][Nn][Yy] *(,|$)")
    list(APPEND objects "${stem}_dispatch.o")
    list(APPEND texts "${stem}_dispatch.c")
    # Without the project's flags, of which one such as -march=native would tie it to a CPU.
    list(APPEND commands COMMAND ${compiler} -O3 -fPIC -fcf-protection=full
      -x c -c "${stem}_dispatch.c" -o "${stem}_dispatch.o")
    set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES m)
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES m)
  endif()

  add_custom_command(
    OUTPUT ${texts} ${objects}
    COMMAND ${DRUPE_COMMAND} gen --kernel "${spec},name=${name}" --out "${folder}" ${options}
    ${commands}
    DEPENDS drupe_stamp "${stamp}" "${stem}.spec" ${sources}
    ${depfile}
    COMMENT "Generating the kernel ${name}"
    VERBATIM)
  target_sources(${target} PRIVATE ${objects} "${stem}.h")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()

cmake_policy(POP)
