# Finds Python and the torch to build against. Sets TORCH_ROOT, TORCH_VERSION and BUILD_NAME, unless
# there is no torch. torch's own CMake package is not used: for a CUDA build it demands the toolkit.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
set(TORCH_ROOT "" CACHE PATH "The folder of the package `torch` (default: the one that Python has)")

set(describe_torch [[
import pathlib, sys
sys.path.insert(0, sys.argv[1])
from torchrepro import _builds
try:
    _builds.check_python()
    root = pathlib.Path(sys.argv[2]) if sys.argv[2] else _builds.torch_folder()
    print(root, _builds.torch_release(root)[0], _builds.name_for(root), sep=";")
except _builds.TorchreproError as problem:
    sys.exit(str(problem))
]])
# pip hides the environment's packages from a build by means of variables, which -E ignores.
foreach(flags -B -BE)
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${flags} -c "${describe_torch}" ${PROJECT_SOURCE_DIR}/python
            "${TORCH_ROOT}"
    OUTPUT_VARIABLE torch_facts ERROR_VARIABLE torch_problem OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(torch_facts)
    list(POP_FRONT torch_facts TORCH_ROOT TORCH_VERSION BUILD_NAME)
    break()
  endif()
endforeach()
