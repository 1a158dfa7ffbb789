# Shortens the build of llama-cpp-python. The Makefile has CMake read this at the start of llama.cpp's own project.

# llama-cpp-python forces this on in CMake's cache, and never loads the library. A plain variable hides the cache's.
set(LLAMA_BUILD_COMMON OFF)

# All arithmetic on weights is in ggml, which stays fully optimised. libllama mostly describes graphs, so only its
# files that loop over tokens or cache cells are worth the optimiser's time.
function(llmcontract_optimise_less)
    if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" AND NOT MSVC)
        set(busy llama-batch.cpp llama-graph.cpp llama-kv-cache.cpp llama-vocab.cpp unicode.cpp)
        list(TRANSFORM busy PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/src/")
        target_compile_options(llama PRIVATE -O0)
        # Without the optimiser, much of the time goes on reading the same standard headers for each file.
        target_precompile_headers(llama PRIVATE
            <algorithm> <array> <bitset> <cmath> <functional> <map> <memory> <set> <sstream> <string>
            <unordered_map> <unordered_set> <vector>)
        set_source_files_properties(${busy} TARGET_DIRECTORY llama
            PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
    endif()
endfunction()
cmake_language(DEFER CALL llmcontract_optimise_less)
