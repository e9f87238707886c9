#include "base/text.h"

#include "base/assertion.h"
#include "base/error.h"
#include "base/python_source.h"
#include "minimizer/public_errors.h"
#include "replayer/python_runner/local_folders.h"
#include "replayer/python_runner/script_writer.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

TEST_CASE("text cannot act on a terminal") {
  CHECK(printable("\x1b[2Ja\r\n") == "\\x1b[2Ja\\x0d\\x0a");
  CHECK(printable("d\xc3\xa9j\xc3\xa0 \xe8\xae\xad") == "d\xc3\xa9j\xc3\xa0 \xe8\xae\xad");
  CHECK(printable("\xc2\x9b") == "\\xc2\\x9b");
  CHECK(printable(std::string{'\xe2', '\x80', '\xae'}) == "\\xe2\\x80\\xae");
  CHECK(printable("\xe8\xae") == "\\xe8\\xae");
  CHECK(printable_lines("a\n\a") == "a\n\\x07");
}

TEST_CASE("invalid UTF-8 is escaped byte by byte, and the characters around it are kept") {
  CHECK(printable("\xc0\xaf") == R"(\xc0\xaf)");                  // An overlong encoding.
  CHECK(printable("\xed\xa0\x80") == R"(\xed\xa0\x80)");          // A surrogate.
  CHECK(printable("\xf4\x90\x80\x80") == R"(\xf4\x90\x80\x80)");  // Beyond U+10FFFF.
  CHECK(printable("z\xe8z\xf0\x9f\x94\xa5\x80") == "z\\xe8z\xf0\x9f\x94\xa5\\x80");
}

TEST_CASE("text cannot leave a literal or a comment") {
  CHECK(python_runner::string_literal("a\"\\\n`1") == R"("a\042\134\012\1401")");
  CHECK(python_runner::comment_text("a\rb\\\nimport os") == "a?b?");
}

TEST_CASE("sizes are read as people write them") {
  for (const char* text : {"2G", "2gb", "2GiB", " 2 GB ", "2048m", "2Gi", "2147483648"})
    CHECK(parse_size(text) == int64_t{2} << 30);
  CHECK(parse_size("1.5G") == 3 << 29);
  for (const char* text : {"", "G", "-1G", "1,5G", "2X", "2GG", "nan", "inf", "1e3", "9999999T"})
    CHECK_THROWS_AS(parse_size(text), InputError);
}

TEST_CASE("sizes are written with two or three digits") {
  CHECK(format_size(1) == "1 byte");
  CHECK(format_size(1234) == "1.2 kB");
  CHECK(format_size(999'999) == "1.0 MB");
  CHECK(format_size(46'100'000) == "46 MB");
}

TEST_CASE("messages are compared without their numbers") {
  CHECK(without_numbers("index 512 of 3") == "index # of #");
  CHECK(same_but_for_numbers("index 5 of size 12\nmore", "index 100 of size 3"));
  CHECK_FALSE(same_but_for_numbers("index 5", "label 5"));
}

TEST_CASE("a name is quoted for the shell only where it must be") {
  CHECK(shell_quote("out/a-1.repro") == "out/a-1.repro");
  CHECK(shell_quote("it's $HOME") == R"('it'\''s $HOME')");
}

TEST_CASE("an assertion names its file without the folder, and what should have held") {
  CHECK_NOTHROW(assert_that(true, "it holds"));
  CHECK_THROWS_WITH(assert_that(false, "it holds"),
                    Catch::Matchers::Matches("text_test.cpp:[0-9]+: expected that it holds"));
}

TEST_CASE("a statement is found whole from any of its lines") {
  const std::vector<std::string> lines = {"def f():  # (",
                                          R"(    """It's ()",
                                          R"(    """)",
                                          "    loss = criterion(",
                                          "        a[')'],  # ]",
                                          "    )",
                                          "    x = 1 + \\",
                                          "        2",
                                          "    y = 'a\\'(' + \"#\""};
  CHECK(PythonSource(lines).statement_at(1) == "def f():  # (");
  for (const int line : {4, 5, 6})
    CHECK(PythonSource(lines).statement_at(line) == "loss = criterion(\n    a[')'],  # ]\n)");
  CHECK(PythonSource(lines).statement_at(8) == "x = 1 + \\\n    2");
  CHECK(PythonSource(lines).statement_at(9) == lines[8].substr(4));
  CHECK(PythonSource(lines).statement_at(10).empty());
}

TEST_CASE("of a very long statement, the lines around the wanted one are kept") {
  std::vector<std::string> lines = {"f("};
  for (int line = 2; line < 100; ++line) lines.push_back(std::to_string(line));
  const auto text = PythonSource(lines).statement_at(50);
  CHECK(text.starts_with("...\n40\n"));
  CHECK(text.ends_with("\n59\n..."));
}

TEST_CASE("an error of torch's loses the folders of this machine") {
  using python_runner::without_local_folders;
  CHECK(without_local_folders("at \"/home/ann/my src/a.cpp\":3") == "at \"a.cpp\":3");
  CHECK(without_local_folders("cannot load /tmp/ann's cache/a.so") == "cannot load <path>");
  for (const char* text : {"1/2 of 'input' and/or 'other' is 0.5/2.5", "a / b", "N/A"})
    CHECK(without_local_folders(text) == text);
}

TEST_CASE("only whole entries of the tables are taken from a job's error") {
  using minimizer::public_exception_type;
  using minimizer::public_library_error;
  CHECK(public_library_error("ann: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED_CUDART for ann") ==
        "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED_CUDART");
  CHECK(public_library_error("CUDA error: ann CUBLAS_STATUS_ANN").empty());
  CHECK(public_exception_type("torch.AcceleratorError: ann") == "torch.AcceleratorError");
  CHECK(public_exception_type("AnnRuntimeError: RuntimeError").empty());
}

}  // namespace
}  // namespace torchrepro
