// serve MODEL: answers requests on several threads, which share one model. The model goes from a
// float32 "x" of shape (batch, 3) to a float32 "y".
#include <future>
#include <iostream>
#include <numeric>
#include <tenon/tenon.hpp>

namespace {

// The sum of the outputs for `batch` rows of ones.
double answer(const tenon::Model& model, int64_t batch) {
  const std::vector<float> rows(batch * 3, 1.0f);
  tenon::Session session(model);
  session.set_input("x", rows.data(), {batch, 3});
  session.run();
  const tenon::Output<float> y = session.output<float>("y");
  return std::accumulate(y.begin(), y.end(), 0.0);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: serve MODEL\n";
    return 2;
  }
  const tenon::Model model(argv[1], tenon::Config().threads(1));
  for (const tenon::Port& port : model.inputs()) std::cout << "input " << port.name << '\n';
  for (const tenon::Port& port : model.outputs()) std::cout << "output " << port.name << '\n';

  std::vector<std::future<double>> answers;
  for (int64_t batch = 1; batch <= 8; ++batch) {
    answers.push_back(std::async(std::launch::async, answer, std::cref(model), batch));
  }
  for (auto& pending : answers) std::cout << pending.get() << '\n';
} catch (const tenon::Error& error) {
  std::cerr << "serve: " << error.what() << '\n';
  return 1;
}
