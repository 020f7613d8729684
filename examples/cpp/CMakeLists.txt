# cmake -S examples/cpp -B build/cpp -DCMAKE_PREFIX_PATH="$(python -m frontgi_torch --cmake-prefix)"
# cmake --build build/cpp

cmake_minimum_required(VERSION 3.18)
project(run_model CXX)

find_package(Torch REQUIRED)
find_package(frontgi REQUIRED)

add_executable(run_model run_model.cpp)
target_compile_features(run_model PRIVATE cxx_std_20)
target_compile_options(run_model PRIVATE -Wall -Wextra -Werror)
target_link_libraries(run_model PRIVATE frontgi::frontgi)
