# cmake -DFILES=a.js;b.css -DOUTPUT=files.cc -P embed.cmake
# Writes the definition of PageFiles(), from those files of this folder.

set(entries "")
foreach(name IN LISTS FILES)
  file(READ "${CMAKE_CURRENT_LIST_DIR}/${name}" text)
  string(APPEND entries "    {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()

file(WRITE "${OUTPUT}" "#include \"coordinator/api/page/files.h\"

const std::map<absl::string_view, absl::string_view>& motley::PageFiles() {
  static const auto& files = *new std::map<absl::string_view, absl::string_view>{
${entries}  };
  return files;
}
")
