# Catch2, Google Benchmark and nlohmann/json: an installed copy, else the upstream tarball through apt on Debian, else
# from upstream. A tarball must match its hash wherever it came from. It is built statically, so that the tests and
# benchmarks can be copied to another machine.
include(FetchContent)

# Debian's source packages carry the upstream tarballs unchanged. This asks the machine's own mirror for one, with
# private lists, so it needs no privileges and changes no system file.
function(kernels_download_with_apt package directory)
  set(keyring /usr/share/keyrings/debian-archive-keyring.gpg)
  find_program(KERNELS_APT_GET apt-get)
  if(NOT KERNELS_APT_GET OR NOT EXISTS ${keyring})
    return()
  endif()
  execute_process(COMMAND ${KERNELS_APT_GET} indextargets --no-release-info --format "$(REPO_URI)"
                  OUTPUT_VARIABLE listing ERROR_QUIET)
  string(REGEX MATCH "[^\n]*/debian/?\n" mirror "${listing}")
  string(STRIP "${mirror}" mirror)
  if(NOT mirror)
    return()
  endif()

  set(state ${directory}/apt)
  file(MAKE_DIRECTORY ${state}/lists/partial ${state}/none)
  file(WRITE ${state}/sources.list "deb-src [signed-by=${keyring}] ${mirror} trixie main\n")
  set(apt ${KERNELS_APT_GET} -qq -oDir::Etc::SourceList=${state}/sources.list -oDir::Etc::SourceParts=${state}/none
          -oDir::State::Lists=${state}/lists -oDir::Cache=${state})
  message(STATUS "kernels: fetching ${package} through apt")
  execute_process(COMMAND ${apt} update OUTPUT_QUIET ERROR_QUIET TIMEOUT 300)
  execute_process(COMMAND ${apt} source --download-only --tar-only ${package}
                  WORKING_DIRECTORY ${directory} OUTPUT_QUIET ERROR_QUIET TIMEOUT 300)
  file(REMOVE_RECURSE ${state})
endfunction()

function(kernels_require name package version repository sha256)
  find_package(${name} ${version} CONFIG QUIET)
  if(${name}_FOUND)
    message(STATUS "kernels: using the installed ${name} ${${name}_VERSION}")
    return()
  endif()

  set(downloads ${PROJECT_BINARY_DIR}/downloads)
  set(tarball ${downloads}/${package}_${version}.orig.tar.gz)
  set(source https://github.com/${repository}/archive/refs/tags/v${version}.tar.gz)
  if(NOT EXISTS ${tarball})
    kernels_download_with_apt(${package} ${downloads})
  endif()
  if(EXISTS ${tarball})
    file(SHA256 ${tarball} actual)
    if(actual STREQUAL sha256)
      set(source ${tarball})
    endif()
  endif()

  set(BUILD_SHARED_LIBS OFF)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(BENCHMARK_ENABLE_INSTALL OFF)
  set(BENCHMARK_ENABLE_WERROR OFF)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_CXX_FLAGS_RELEASE -DNDEBUG)  # nothing that is timed runs in them, and they compile in half the time
  FetchContent_Declare(${name} URL ${source} URL_HASH SHA256=${sha256})
  FetchContent_MakeAvailable(${name})
  set_target_properties(${name} PROPERTIES SYSTEM ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 32)
endfunction()

if(KERNELS_BUILD_TESTS)
  kernels_require(Catch2 catch2 3.7.1 catchorg/Catch2
                  c991b247a1a0d7bb9c39aa35faf0fe9e19764213f28ffba3109388e62ee0269c)
endif()
if(KERNELS_BUILD_BENCHMARKS)
  kernels_require(benchmark benchmark 1.9.1 google/benchmark
                  32131c08ee31eeff2c8968d7e874f3cb648034377dfc32a4c377fa8796d84981)
endif()
if(KERNELS_BUILD_TESTS OR KERNELS_BUILD_INFER)
  kernels_require(nlohmann_json nlohmann-json3 3.11.3 nlohmann/json
                  0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
endif()
