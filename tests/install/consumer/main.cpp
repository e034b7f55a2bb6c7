#include <iostream>

#include <attnjit/attnjit.hpp>

int main() try {
  const attnjit::Runtime runtime;
  const attnjit::Tensor shape(nullptr, attnjit::DType::bf16, {2, 1024, 16, 128});
  const attnjit::ForwardArgs args{
      .q = shape, .k = shape, .v = shape, .out = shape, .mask = attnjit::Mask::causal()};
  std::cout << (runtime.query(args, "sm_90a").family == attnjit::Family::hopper ? "hopper"
                                                                                : "other")
            << '\n';
  runtime.forward(args);
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
}
