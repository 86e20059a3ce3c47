# Drupe's CMake package, which `drupe config --install PREFIX` wrote.
#
#   drupe::drupe, drupe::static             the shared and the static library
#   drupe_add_kernel(<target> <name> <spec>)  generates <name>.h and a kernel, as a build step
#   DRUPE_COMMAND                           how that step runs `drupe`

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

function(drupe_add_kernel target name spec)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/drupe_kernels/${target}")
  set(stem "${folder}/${name}")
  # Written only when it changes, so the kernel is generated again only then.
  file(GENERATE OUTPUT "${stem}.spec" CONTENT "${spec}\n")
  # The project's own compiler assembles it, so the project need not enable ASM.
  set(compiler "${CMAKE_C_COMPILER}")
  if(NOT compiler)
    set(compiler "${CMAKE_CXX_COMPILER}")
  endif()
  add_custom_command(
    OUTPUT "${stem}.o" "${stem}.h" "${stem}.S"
    COMMAND ${DRUPE_COMMAND} gen --kernel "${spec},name=${name}" --out "${folder}"
    COMMAND "${compiler}" -c "${stem}.S" -o "${stem}.o"
    DEPENDS "${stem}.spec"
    COMMENT "Generating the kernel ${name}"
    VERBATIM)
  target_sources(${target} PRIVATE "${stem}.o" "${stem}.h")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
