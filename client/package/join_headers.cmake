# Joins HEADERS, which lie under ROOT, into the one file OUT. Each follows those that it includes.
cmake_minimum_required(VERSION 3.22)

function(append_header path)
  get_filename_component(path "${path}" ABSOLUTE)
  get_property(seen GLOBAL PROPERTY seen)
  if(path IN_LIST seen)
    return()
  endif()
  if(NOT path MATCHES "/public\\.h$")
    message(FATAL_ERROR "A public header includes ${path}, which is private")
  endif()
  set_property(GLOBAL APPEND PROPERTY seen "${path}")

  file(READ "${path}" text)
  string(REGEX MATCHALL "#include \"[^\"]+\"" own_includes "${text}")
  foreach(line IN LISTS own_includes)
    string(REGEX REPLACE "#include \"(.+)\"" "\\1" name "${line}")
    append_header("${ROOT}/${name}")
  endforeach()
  string(REGEX MATCHALL "#include <[^>]+>" system_includes "${text}")
  set_property(GLOBAL APPEND PROPERTY system_includes ${system_includes})

  string(REGEX REPLACE "#include [^\n]+\n" "" text "${text}")
  string(REGEX REPLACE "#ifndef [A-Z_]+_H\n#define [A-Z_]+_H\n" "" text "${text}")
  string(REGEX REPLACE "#endif[^\n]*\n*$" "" text "${text}")
  string(STRIP "${text}" text)
  set_property(GLOBAL APPEND_STRING PROPERTY body "${text}\n\n")
endfunction()

foreach(path IN LISTS HEADERS)
  append_header("${path}")
endforeach()

get_property(body GLOBAL PROPERTY body)
get_property(includes GLOBAL PROPERTY system_includes)
list(REMOVE_DUPLICATES includes)
list(SORT includes)
list(JOIN includes "\n" includes)
file(WRITE "${OUT}" "/* calibrant.h: the interface of libcalibrant ${VERSION}.
 * The build joins this file from each folder's public.h. */
#ifndef CALIBRANT_H
#define CALIBRANT_H

${includes}

#ifdef __cplusplus
extern \"C\" {
#endif

${body}#ifdef __cplusplus
}
#endif

#endif
")
