// Reads a formula from the numbers that ops/formula/assembly.py writes, and checks that it stays
// within its tensors.
#pragma once

#include "formula/slots.h"
#include "ops/arguments.h"
#include "programs/formula.h"

namespace frontgi::ops {

// `code` has a Record for each instruction, and `numbers` its alpha and beta. The first input has a
// row for each edge. `shapes` has, for each result, the input whose row count it takes or -1, the
// count of its further axes, and their sizes. Only a GPU takes `rowptr` and `order`, which group
// the edges by the index of all the scatters.
inline constexpr char kFormulaSchema[] =
    "_formula(Tensor[] inputs, int[] code, float[] numbers, int[] shapes, bool is_double, "
    "Tensor? rowptr, Tensor? order) -> Tensor[]";

struct Record {
  int64_t op, width, a, b, tensor, other, count, offset;
};

template <class R>
class FormulaReader {
 public:
  static constexpr int64_t kMostWidth = 1 << 20, kMostRecords = 2000;
  static constexpr ScalarType kType = sizeof(R) == 8 ? ScalarType::Double : ScalarType::Float;

  FormulaReader(std::vector<Tensor> inputs, const std::vector<int64_t>& shapes)
      : tensors_(std::move(inputs)), inputs_(tensors_.size()) {
    formula_.edges = node_count("the first input", tensors_[0]);
    formula_.first_result = inputs_;
    for (auto at = shapes.begin(); at < shapes.end(); at += 2 + at[1]) {
      holds(shapes.end() - at >= 2 && at[0] < inputs_ && at[1] >= 0 &&
            shapes.end() - at - 2 >= at[1]);
      std::vector<int64_t> sizes(at + 2, at + 2 + at[1]);
      if (at[0] >= 0) sizes.insert(sizes.begin(), node_count("an input", tensors_[at[0]]));
      tensors_.push_back(allocate(tensors_[0], sizes, kType));
    }
    holds(std::ssize(tensors_) <= kMostRecords);
    formula_.operands.resize(tensors_.size());
    kinds_.resize(tensors_.size());
  }

  const Formula<R>& read(const std::vector<int64_t>& code, const std::vector<double>& numbers) {
    const int64_t count = numbers.size() / 2;
    holds(count > 0 && count <= kMostRecords &&
          code.size() * sizeof code[0] == count * sizeof(Record));
    std::vector<Record> records(count);
    std::memcpy(records.data(), code.data(), count * sizeof(Record));
    std::vector<int64_t> last_use(count, -1);
    for (int64_t at = 0; at < count; ++at) {
      for (const int64_t operand : {records[at].a, records[at].b}) {
        holds(operand < at && (operand < 0 || !is_sink(Op(records[operand].op))));
        if (operand >= 0) last_use[operand] = at;
      }
    }

    SlotAllocator slots;
    auto& steps = formula_.instructions;
    for (int64_t at = 0; at < count; ++at) {
      const Record& record = records[at];
      holds(is_within(record.op, 0, int(Op::kOuter)) && is_within(record.width, 1, kMostWidth) &&
            is_within(record.count, 0, kMostWidth) && is_within(record.offset, 0, kMostWidth) &&
            is_within(record.tensor, -1, kMostRecords) &&
            is_within(record.other, -1, kMostRecords));
      const auto slot_of = [&](int64_t operand) {
        return operand < 0 ? Slot{} : steps[operand].out;
      };
      const auto dies = [&](int64_t operand) { return operand >= 0 && last_use[operand] == at; };
      Instruction<R> step{
          Op(record.op),      int16_t(record.tensor), int16_t(record.other), {},
          slot_of(record.a),  slot_of(record.b),      int32_t(record.count), int32_t(record.offset),
          R(numbers[2 * at]), R(numbers[2 * at + 1])};
      holds(bind(step, record.width));
      const bool is_in_place = is_elementwise(step.op) && dies(record.a);
      if (!is_sink(step.op)) step.out = is_in_place ? step.a : slots.take(record.width);
      if (dies(record.a) && !is_in_place) slots.release(step.a);
      if (dies(record.b) && record.b != record.a) slots.release(step.b);
      steps.push_back(step);
    }
    holds(std::all_of(kinds_.begin() + inputs_, kinds_.end(),
                      [](auto kind) { return kind.has_value(); }));
    formula_.tile_width = slots.tile_width();
    return formula_;
  }

  std::vector<Tensor> results() const { return {tensors_.begin() + inputs_, tensors_.end()}; }

 private:
  static void holds(bool condition) {
    require_value(condition, "the formula does not fit its inputs");
  }
  static bool is_within(int64_t value, int64_t least, int64_t most) {
    return value >= least && value <= most;
  }

  // Whether this is the tensor's first use. All its uses must be of one kind.
  bool is_new(int64_t at, Op kind) {
    holds(is_sink(kind) ? is_within(at, inputs_, std::ssize(tensors_) - 1)
                        : is_within(at, 0, inputs_ - 1));
    holds(kinds_[at].value_or(kind) == kind);
    require_same_device("an input", tensors_[at], tensors_[0]);
    return !std::exchange(kinds_[at], kind);
  }

  // The first axis by all the others, or for one that all edges share, a single row.
  Matrix<R> rows_of(int64_t at, Op kind) {
    if (!is_new(at, kind)) return formula_.operands[at].rows;
    Tensor& tensor = tensors_[at];
    const bool is_one_row = kind == Op::kShared || kind == Op::kTotal;
    holds(tensor.scalar_type() == kType && (is_one_row || tensor.dim() > 0));
    if (kind == Op::kProduct) {
      holds(tensor.dim() == 2);
      formula_.operands[at].column_stride = tensor.stride(1);
    } else if ((is_one_row || tensor.dim() != 2) && !tensor.is_contiguous()) {
      Tensor copy = allocate(tensor, tensor.sizes().vec(), kType);
      tensor = torch::stable::copy_(copy, tensor);
    } else {
      tensor = readable(tensor, kType);
    }
    int64_t width = 1;
    for (int64_t axis = !is_one_row; axis < tensor.dim(); ++axis) width *= tensor.size(axis);
    const int64_t rows = is_one_row ? 1 : node_count("an input", tensor);
    return formula_.operands[at].rows = {
               pointer<R>(tensor), rows, width,
               tensor.dim() == 2 && !is_one_row ? tensor.stride(0) : width};
  }

  bool binds_index(int64_t at) {
    if (is_new(at, Op::kConstant)) {
      tensors_[at] = id_vector("index", tensors_[at], tensors_[0]);
      formula_.operands[at].ids = ids(tensors_[at]);
    }
    return tensors_[at].size(0) == formula_.edges;
  }

  // Finds the instruction's tensors, and says whether all its widths agree.
  bool bind(const Instruction<R>& step, int64_t width) {
    const int64_t a = step.a.width, b = step.b.width, count = step.count, offset = step.offset;
    const auto is = [](Matrix<R> rows, int64_t count, int64_t width) {
      return rows.rows == count && rows.width == width;
    };
    const auto tensor = [&] { return rows_of(step.tensor, step.op); };
    switch (step.op) {
      case Op::kRead:
        return is(tensor(), formula_.edges, width);
      case Op::kGather:
        return offset + width <= tensor().width && binds_index(step.other);
      case Op::kShared:
        return tensor().width == width;
      case Op::kConstant:
        return true;
      case Op::kSpread:
        return offset > 0 && a % offset == 0 && a * count == width;
      case Op::kFold:
        return offset > 0 && width % offset == 0 && width * count == a && (b == 0 || b == a);
      case Op::kTake:
        return count > 0 && a % count == 0 && width % count == 0 && offset * count + width <= a;
      case Op::kJoin:
        return count > 0 && a > 0 && b > 0 && a % count == 0 && b % count == 0 && a + b == width;
      case Op::kProduct:
        return a > 0 && b == 0 && (count ? is(tensor(), a, width) : is(tensor(), width, a)) &&
               (step.other < 0 || rows_of(step.other, Op::kShared).width == width);
      case Op::kWrite:
        return a > 0 && is(tensor(), formula_.edges, a);
      case Op::kScatterSum:
        return a > 0 && offset + a <= tensor().width && binds_index(step.other);
      case Op::kScatterExtreme:
        return a > 0 && offset == 0 && tensor().width == a && binds_index(step.other) &&
               is(rows_of(step.tensor + 1, step.op), tensor().rows, a);
      case Op::kTotal:
        return a > 0 && tensor().width == a;
      case Op::kOuter:
        return a > 0 && b > 0 && is(tensor(), a, b);
      default:
        const bool has_runs = count == 1 || count % 16 == 0;
        return a == width && (!is_binary(step.op) || (b * count == width && has_runs));
    }
  }

  std::vector<Tensor> tensors_;
  const int64_t inputs_;
  std::vector<std::optional<Op>> kinds_;  // an index has that of a constant
  Formula<R> formula_ = {};
};

template <class Device>
std::vector<Tensor> formula_op(std::vector<Tensor> inputs, std::vector<int64_t> code,
                               std::vector<double> numbers, std::vector<int64_t> shapes,
                               bool is_double, OptionalTensor rowptr, OptionalTensor order) {
  require_value(!inputs.empty(), "a formula needs an input");
  require_value(rowptr.has_value() == order.has_value(), "rowptr and order go together");
  const Device device(inputs[0]);
  const auto run = [&]<class R>(FormulaReader<R> reader) {
    const Formula<R>& formula = reader.read(code, numbers);
    if constexpr (Device::kIsGpu) {
      CsrArguments groups{rowptr.value_or(inputs[0]), order.value_or(inputs[0])};
      if (rowptr) groups.check(inputs[0]);
      run_formula(device, formula, rowptr ? groups.view(formula.edges) : Csr{});
    } else {
      run_formula(device, formula);
    }
    return reader.results();
  };
  return is_double ? run(FormulaReader<double>(inputs, shapes))
                   : run(FormulaReader<float>(inputs, shapes));
}

}  // namespace frontgi::ops
