cmake_minimum_required(VERSION 3.21)

# On Windows CMake would pick cl. Neither LLVM's installer nor Visual Studio puts Clang on the PATH.
if(SKBUILD AND CMAKE_HOST_WIN32 AND NOT DEFINED ENV{CXX})
  file(TO_CMAKE_PATH "$ENV{ProgramFiles}" programs)
  file(GLOB clang_directories "${programs}/LLVM/bin"
    "${programs}*/Microsoft Visual Studio/*/*/VC/Tools/Llvm/x64/bin")
  find_program(CMAKE_CXX_COMPILER clang++ PATHS ${clang_directories} REQUIRED)
endif()

project(exactknn LANGUAGES CXX)

# cl has no vector extensions, and GCC there does not align the stack for AVX.
if(WIN32 AND NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR
    "On Windows exactknn's core needs Clang, but the compiler is ${CMAKE_CXX_COMPILER_ID}. "
    "Install Visual Studio's \"C++ Clang tools\" or LLVM, and configure with "
    "-G Ninja -DCMAKE_CXX_COMPILER=clang++. With pip, unset CXX or set it to clang++.")
endif()

option(EXACTKNN_TESTS "Build the core's tests" OFF)
option(EXACTKNN_WERROR "Treat compiler warnings as errors" OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Threads REQUIRED)

# Scores are the same bits everywhere only if every operation is rounded as written.
set(flags -ffp-contract=off -fno-fast-math -fno-math-errno -Wall -Wextra -Wshadow -Wno-psabi)
# A new metric, screen or row source must be handled by every switch on its enum.
list(APPEND flags -Werror=switch)
if(EXACTKNN_WERROR)
  list(APPEND flags -Werror)
endif()
if(WIN32)
  # A template that is parsed at the end of its file would miss the target that surrounds it.
  list(APPEND flags -fno-delayed-template-parsing)
endif()
if(CMAKE_CXX_COMPILER_FRONTEND_VARIANT STREQUAL "MSVC")
  list(TRANSFORM flags PREPEND /clang:)  # clang-cl ignores or misreads them otherwise.
endif()
add_library(exactknn_flags INTERFACE)
target_compile_options(exactknn_flags INTERFACE ${flags})

# The module carries its own C++ runtime on Windows. Python ships none, and a process has only one
# msvcp140.dll, which another package may have loaded in a version too old for this build.
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreaded)
  if(MINGW)
    add_link_options(-static)
  endif()
endif()

# No -m flags: each file in cpp/targets names its own target, and is empty on other architectures.
file(GLOB sources CONFIGURE_DEPENDS
  cpp/platform/*.cpp cpp/codes/*.cpp cpp/layout/*.cpp cpp/scan/*.cpp cpp/sources/*.cpp
  cpp/reduce/*.cpp cpp/plan/*.cpp cpp/driver/*.cpp cpp/targets/*.cpp)
add_library(exactknn STATIC ${sources})
add_library(exactknn::core ALIAS exactknn)
target_compile_features(exactknn PUBLIC cxx_std_20)
target_include_directories(exactknn PUBLIC cpp/include PRIVATE cpp)
target_link_libraries(exactknn PRIVATE exactknn_flags Threads::Threads)
# Parsing the standard headers dominates the compile time of the other files, so they are batched.
file(GLOB instruction_sets cpp/targets/*.cpp)
list(FILTER instruction_sets EXCLUDE REGEX "/registry\\.cpp$")
set_source_files_properties(${instruction_sets} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(exactknn PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
set_target_properties(exactknn PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core NO_EXTRAS cpp/binding/module.cpp)
  target_include_directories(_core PRIVATE cpp)
  target_link_libraries(_core PRIVATE exactknn::core exactknn_flags)
  install(TARGETS _core DESTINATION exactknn)
endif()

if(EXACTKNN_TESTS)
  enable_testing()
  foreach(name bound search threads)
    add_executable(test_${name} cpp/tests/${name}.cpp)
    target_include_directories(test_${name} PRIVATE cpp)
    target_link_libraries(test_${name} PRIVATE exactknn::core exactknn_flags Threads::Threads)
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 1800)
  endforeach()
endif()
