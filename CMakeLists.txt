# Builds the firmware without Python:
#   cmake -B build -DLW_BOARD=stm32f405 && cmake --build build
cmake_minimum_required(VERSION 3.25)
set(LW_DESIGN "${CMAKE_CURRENT_SOURCE_DIR}/c_generated/dc_motor" CACHE PATH "A directory written by `loopwright generate`")
include(firmware/boards/select.cmake)
project(loopwright LANGUAGES C)
add_subdirectory(firmware objects) # leaves the name `firmware` to the host program
