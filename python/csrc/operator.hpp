// Makes a PyTorch operator of a call struct. An `Op` lists its members once, in
//
//   void members(auto& m) { m.input("x", call.x); m.output("y", call.y); m.option("eps", call.eps); }
//
// and that list gives both the schema and the reading of the arguments. An argument that is not `required` defaults to
// None, which leaves the member at its C++ default. Op::run(Operands&) then makes the call, and returns nothing or
// Results.
#pragma once

#include <torch/csrc/stable/library.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "names.hpp"
#include "operands.hpp"

namespace addnorm::binding {

// Python gets None for one that is empty.
template <std::size_t kCount>
using Results = std::array<TorchTensor, kCount>;

// What carries a member of type T through the dispatcher.
template <class T>
using Carrier = std::conditional_t<
    std::is_same_v<T, bool>, bool,
    std::conditional_t<
        std::is_floating_point_v<T>, double,
        std::conditional_t<std::is_integral_v<T>, std::int64_t,
                           std::conditional_t<std::is_enum_v<T>, StringHandle, std::vector<std::int64_t>>>>>;

template <class T>
constexpr const char* kSchemaType = std::is_same_v<T, bool>       ? "bool"
                                    : std::is_floating_point_v<T> ? "float"
                                    : std::is_integral_v<T>       ? "int"
                                    : std::is_enum_v<T>           ? "str"
                                                                  : "int[]";

inline int to_int(const char* name, std::int64_t value) {
  if (std::in_range<int>(value)) return static_cast<int>(value);
  throw std::invalid_argument(std::string(name) + " is " + std::to_string(value) + "; it must fit in 32 bits");
}

// Reads a str argument and frees it. torch 2.10's own conversion leaks a std::string every time.
inline std::string take_string(StringHandle handle) {
  const char* data = nullptr;
  std::size_t length = 0;
  TORCH_ERROR_CODE_CHECK(torch_string_c_str(handle, &data));
  TORCH_ERROR_CODE_CHECK(torch_string_length(handle, &length));
  std::string text(data, length);
  TORCH_ERROR_CODE_CHECK(torch_delete_string(handle));
  return text;
}

class Schema {
 public:
  void input(const char* name, const Tensor& /*member*/) { add("Tensor", name); }
  void output(const char* name, const Tensor& /*member*/) { add_written(name); }
  void word(const char* name, const std::uint64_t* /*member*/) { add("Tensor", name); }
  void result(const char* name, const Statistics* /*member*/) { add_written(name); }
  void counts(const char* name, const Histogram& /*member*/) { add_written(name); }

  template <class T>
  void option(const char* name, const T& /*member*/) {
    add(kSchemaType<T>, name);
  }

  // Quicker to pass than an optional one.
  void required(const char* name, const Tensor& /*member*/) { append(std::string("Tensor ") + name); }
  template <class T>
  void required(const char* name, const T& /*member*/) {
    append(std::string(kSchemaType<T>) + " " + name);
  }

  // The arguments so far make a form of their own. One that a call leaves out still costs it 0.07 us.
  void form(const char* name) { forms_.emplace_back(name, arguments_); }

  [[nodiscard]] const std::string& arguments() const { return arguments_; }
  [[nodiscard]] const auto& forms() const { return forms_; }

 private:
  void add_written(const char* name) { add(std::string("Tensor(") + alias_++ + "!)", name); }
  void add(const std::string& type, const char* name) { append(type + "? " + name + "=None"); }
  void append(const std::string& argument) { arguments_ += (arguments_.empty() ? "" : ", ") + argument; }

  std::string arguments_;
  std::vector<std::pair<std::string, std::string>> forms_;
  char alias_ = 'a';
};

// Hands the tensors that it reads to `operands`.
class Reader {
 public:
  Reader(const StableIValue* stack, std::uint64_t count, Operands& operands)
      : next_(stack), end_(stack + count), operands_(operands) {}

  void input(const char* name, Tensor& member) {
    take<AtenTensorHandle>([&](auto tensor) { operands_.view(name, tensor, /*written=*/false, member); });
  }
  void output(const char* name, Tensor& member) {
    take<AtenTensorHandle>([&](auto tensor) { operands_.view(name, tensor, /*written=*/true, member); });
  }
  void word(const char* name, const std::uint64_t*& member) {
    take<AtenTensorHandle>(
        [&](auto tensor) { member = static_cast<std::uint64_t*>(operands_.words(name, tensor, 1)); });
  }
  void result(const char* name, Statistics*& member) {
    take<AtenTensorHandle>([&](auto tensor) {
      member = static_cast<Statistics*>(operands_.words(name, tensor, sizeof(Statistics) / sizeof(std::int64_t)));
    });
  }
  void counts(const char* name, Histogram& member) {
    take<AtenTensorHandle>([&](auto tensor) {
      const std::int64_t bins = get(aoti_torch_get_numel, tensor);
      member.counts = static_cast<std::int64_t*>(operands_.words(name, tensor, bins));
      member.bins = to_int("bins", bins);
    });
  }

  void required(const char* name, Tensor& member) {
    attempt([&] { operands_.view(name, next<AtenTensorHandle>(), /*written=*/false, member); });
  }
  template <class T>
  void required(const char* /*name*/, T& member) {
    member = static_cast<T>(next<Carrier<T>>());
  }

  template <class T>
  void option(const char* name, T& member) {
    take<Carrier<T>>([&](const auto& value) {
      if constexpr (std::is_enum_v<T>) {
        member = parse<T>(name, take_string(value));
      } else if constexpr (std::is_same_v<T, Dims>) {
        for (const std::int64_t extent : value) member.push_back(extent);
      } else if constexpr (std::is_same_v<T, int>) {
        member = to_int(name, value);
      } else {
        member = static_cast<T>(value);
      }
    });
  }

  void form(const char* /*name*/) const {}

  void finish() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  template <class T>
  T next() {
    return torch::stable::detail::to<T>(*next_++);
  }

  template <class T, class Use>
  void take(Use use) {
    if (next_ == end_) return;
    if (const auto value = next<std::optional<T>>()) attempt([&] { use(*value); });
  }

  // An argument that is not taken off the stack leaks, so an error waits for finish().
  void attempt(auto step) {
    try {
      step();
    } catch (...) {
      if (!error_) error_ = std::current_exception();
    }
  }

  const StableIValue* next_;
  const StableIValue* end_;
  Operands& operands_;
  std::exception_ptr error_;
};

// Registers operators for the CPU and for CUDA. They last as long as this object.
class Operators {
 public:
  template <class Op>
  void define(const char* name) {
    define<Op>(name, schema_of<Op>().arguments());
  }

  // Also an overload for each of its forms.
  template <class Op>
  void define_forms(const char* name) {
    define<Op>(name);
    const Schema schema = schema_of<Op>();
    for (const auto& [form, arguments] : schema.forms()) define<Op>(name + ("." + form), arguments);
  }

  explicit Operators(void (*define_all)(Operators&)) { define_all(*this); }

 private:
  using Library = torch::stable::detail::StableLibrary;

  template <class Op>
  static Schema schema_of() {
    Schema schema;
    Op{}.members(schema);
    return schema;
  }

  // No result is declared optional, because torch.compile refuses that of an operator that also writes an argument.
  template <class Op>
  void define(const std::string& name, const std::string& arguments) {
    std::string results;
    for (std::size_t i = 0; i < result_count<Op>(); ++i) results += i == 0 ? "Tensor" : ", Tensor";
    definitions_.def((name + "(" + arguments + ") -> (" + results + ")").c_str());
    cpu_.impl(name.c_str(), boxed<Op>);
    cuda_.impl(name.c_str(), boxed<Op>);
  }

  template <class Op>
  static constexpr std::size_t result_count() {
    using Returned = decltype(Op{}.run(std::declval<Operands&>()));
    return std::tuple_size_v<std::conditional_t<std::is_void_v<Returned>, Results<0>, Returned>>;
  }

  template <class Op>
  static void boxed(StableIValue* stack, std::uint64_t arguments, std::uint64_t /*results*/) {
    Op op{};
    Operands operands;
    Reader reader(stack, arguments, operands);
    op.members(reader);
    reader.finish();
    if constexpr (result_count<Op>() == 0) {
      op.run(operands);
    } else {
      for (TorchTensor& result : op.run(operands)) {
        *stack++ = torch::stable::detail::from(result ? result.release() : get(aoti_torch_new_uninitialized_tensor));
      }
    }
  }

  Library definitions_{Library::Kind::FRAGMENT, "addnorm", nullptr, __FILE__, __LINE__};
  Library cpu_{Library::Kind::IMPL, "addnorm", "CPU", __FILE__, __LINE__};
  Library cuda_{Library::Kind::IMPL, "addnorm", "CUDA", __FILE__, __LINE__};
};

}  // namespace addnorm::binding
