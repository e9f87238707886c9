#pragma once

// Debian 12 has Catch2 version 2, and newer systems have version 3. Both may be installed, so the
// header must be that of the version that CMake links.
#if TORCHREPRO_CATCH2_VERSION >= 3
#include <catch2/catch_all.hpp>
#else
#include <catch2/catch.hpp>
#endif
