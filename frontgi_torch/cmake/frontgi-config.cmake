# Defines frontgi::frontgi, the CPU operators. Find Torch first.
#
# Nothing calls the library by name: loading it registers the operators. So the linker is told not
# to drop it.

get_filename_component(frontgi_LIBRARY_DIR "${CMAKE_CURRENT_LIST_DIR}/.." ABSOLUTE)

if(NOT TARGET frontgi::frontgi)
  add_library(frontgi::frontgi INTERFACE IMPORTED)
  target_link_directories(frontgi::frontgi INTERFACE "${frontgi_LIBRARY_DIR}")
  target_link_libraries(frontgi::frontgi INTERFACE
    "-Wl,--push-state,--no-as-needed,-lfrontgi,--pop-state" torch)
endif()
