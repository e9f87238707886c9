#pragma once

#include <filesystem>

#include "replayer/report/json.h"
#include "replayer/report/report.h"

// What `torchrepro minimize` prints. The minimizer lies above this folder, so the command copies
// its results into the plain values here. bug_report.h renders the file report.md.
namespace torchrepro {

struct SearchSummary {
  int64_t ops = 0;
  int64_t elements = 0;
  int64_t tries = 0;
  bool stopped_early = false;
};

struct MinimizeReport {
  SearchSummary search;
  bool fails_only_when_compiled = false;
  bool returns_wrong_values = false;
  // The final script, if the script that was printed first did not fail as the job did.
  std::optional<std::string> replaced_script;
  std::string unconfirmed_reason;  // Empty if the script failed in a fresh process.
  std::optional<bool> passes_with_valid_value;
  std::vector<std::string> values_from_job;  // A phrase for each value that is left in the script.
  std::vector<std::string> custom_ops;       // Their names are left in the script too.
  std::string kernel_source;  // The name of the Triton kernel whose source the script holds.
  bool strays_in_interpreter = false;  // The script's launch goes outside a tensor there.
  std::filesystem::path folder;
  bool has_cpp_program = false;
  std::optional<DivergenceReport> divergence;  // In the job's own capture.
};

// Returns the text beside the progress bar.
std::string describe_search_progress(const SearchSummary& search);

// Returns the first part of the output. The command prints it before it confirms the script, which
// takes longer than the search.
std::string describe_search(const SearchSummary& search, const std::string& script);

// Takes the place of `describe_search` for one of autograd's errors.
std::string describe_autograd_script(const std::string& script);

// Returns the rest of the output.
std::string describe_minimized(const MinimizeReport& report);

Json minimized_json(const MinimizeReport& report);

// These two are for a capture that shows no failure in the chosen mode.
std::string describe_nothing_to_minimize(const Report& report);
Json nothing_to_minimize_json(const Report& report);

// Says that the results go to another folder, because files in the wanted one must be kept.
std::string describe_folder_change(const std::filesystem::path& wanted,
                                   const std::filesystem::path& chosen);

}  // namespace torchrepro
