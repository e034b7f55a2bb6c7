// What `bench --trace` and `tune` make of their measurements.
#include <nlohmann/json.hpp>

#include "harness/chrome_trace.hpp"
#include "harness/race.hpp"
#include "harness/reference.hpp"
#include "support/helpers.hpp"

namespace attnjit::test {

TEST_CASE("tiles that overlap on a multiprocessor get tracks of their own, and count once") {
  const auto span = [](double start, double stop, int multiprocessor) {
    return harness::TileSpan{start, stop, multiprocessor, 0, false, {}};
  };
  const harness::Timeline timeline{{span(0, 2, 0), span(1, 3, 0), span(1, 2, 1), span(2, 4, 0)}};
  CHECK(timeline.seconds() == 4);
  CHECK(timeline.idle_share(2) == 3.0 / 8);
  CHECK(timeline.idle_share(4) == 11.0 / 16);

  const nlohmann::json file = nlohmann::json::parse(chrome_trace(timeline, "a \"title\"", "SM"));
  std::map<int, std::string> names;
  std::map<std::string, std::vector<double>> starts;
  for (const nlohmann::json& event : file["traceEvents"]) {
    if (event["name"] == "thread_name") names[event["tid"]] = event["args"]["name"];
    if (event["ph"] == "X") starts[names.at(event["tid"])].push_back(event["ts"]);
  }
  CHECK(starts == decltype(starts){{"SM 000", {0, 2e6}}, {"SM 000 +1", {1e6}}, {"SM 001", {1e6}}});
}

TEST_CASE("a winner must beat the default by more than noise") {
  const auto winner = [](const std::vector<harness::Laps>& others) {
    std::vector<harness::Laps> all{{100, 100, 200, 200, 100}};  // The clock dips for two rounds.
    all.insert(all.end(), others.begin(), others.end());
    return harness::clear_winner(all).value_or(0);
  };
  const harness::Laps slight{99, 99, 198, 198, 99};
  const harness::Laps erratic{80, 80, 160, 210, 105};
  const harness::Laps steady{96, 96, 192, 192, 130};
  const harness::Laps best{90, 90, 180, 180, 90};
  CHECK(winner({}) == 0);
  CHECK(winner({slight, erratic}) == 0);
  CHECK(winner({slight, erratic, steady}) == 3);
  CHECK(winner({steady, best, steady}) == 2);
}

TEST_CASE("two answers may differ by rounding, and by nothing more") {
  const harness::Answer one{{DType::bf16, {1, 2, 1, 2}, {1, -2, 0, 0}},
                            {DType::fp32, {1, 1, 2}, {5, -HUGE_VALF}}};
  const auto differing = [&](const std::vector<float>& out, const std::vector<float>& lse) {
    harness::Answer other = one;
    other.out.values = out;
    other.lse.values = lse;
    return count_differing_rows(one, other);
  };
  CHECK(differing({1.02F, -2, 0, 0}, {5.0001F, -HUGE_VALF}) == 0);
  CHECK(differing({1.5F, -2, 0, 0.001F}, one.lse.values) == 2);
  CHECK(differing({NAN, -2, 0, 0}, one.lse.values) == 1);
  CHECK(differing(one.out.values, {5.01F, NAN}) == 2);
}

}  // namespace attnjit::test
