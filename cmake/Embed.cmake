# Run with -P: writes OUTPUT, a C file that holds the name and the text of each Python file in FOLDER.
file(GLOB files ${FOLDER}/*.py)
set(digits "")
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  string(HEX ${name} name)
  file(READ ${file} text HEX)
  string(APPEND digits ${name}00${text}00)
endforeach()
string(REGEX REPLACE "(................................)" "\\1\n" digits ${digits})
string(REGEX REPLACE "([0-9a-f][0-9a-f])" "0x\\1," bytes ${digits})
file(WRITE ${OUTPUT} "#include \"data/helper/process.h\"
const unsigned char sw_helper_sources[] = {\n${bytes}};
const size_t sw_helper_sources_size = sizeof sw_helper_sources;\n")
