# Usage: cmake -DOUT=FILE.c -DFILES=LIST -P embed.cmake
# Writes the page's files as the C table that server/http/page.h declares.

set(type_of.html "text/html; charset=utf-8")
set(type_of.css "text/css; charset=utf-8")
set(type_of.js "text/javascript; charset=utf-8")
set(type_of.svg "image/svg+xml")

foreach(file IN LISTS FILES)
  cmake_path(GET file FILENAME name)
  cmake_path(GET file EXTENSION LAST_ONLY ending)
  string(MAKE_C_IDENTIFIER "${name}" id)
  file(READ "${file}" hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  string(APPEND arrays "static const unsigned char ${id}[] = {${bytes}};\n")
  string(APPEND rows "    {\"${name}\", \"${type_of${ending}}\", ${id}, sizeof ${id}},\n")
endforeach()

file(WRITE "${OUT}" "#include \"server/http/page.h\"\n\n${arrays}\n"
                    "const struct cal_page_file cal_page_files[] = {\n${rows}    {0},\n};\n")
