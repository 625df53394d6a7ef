cmake_minimum_required(VERSION 3.21)
project(nearest LANGUAGES CXX)

add_subdirectory(../.. exactknn)  # The root of an exactknn checkout.

add_executable(nearest nearest.cpp)
target_link_libraries(nearest PRIVATE exactknn::core)
