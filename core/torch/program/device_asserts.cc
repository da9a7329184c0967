#include "core/torch/program/device_asserts.h"

#include <ATen/ExpandUtils.h>

#include <initializer_list>
#include <limits>
#include <map>
#include <string>
#include <string_view>

#include "core/base/error.h"

namespace ballast {
namespace {

// A call's operands, by the names in its schema. One that this overload lacks is None.
class NamedOperands {
 public:
  NamedOperands(const c10::FunctionSchema& schema, const c10::Stack& stack)
      : schema_(schema), stack_(stack) {}

  c10::IValue operator[](std::string_view name) const {
    const std::optional<int> position = schema_.argumentIndexWithName(name);
    return position ? stack_[*position] : c10::IValue();
  }
  // The first of these that is a tensor; undefined if none is.
  at::Tensor Tensor(std::string_view name, std::string_view other_name = "") const {
    const c10::IValue value = (*this)[name].isTensor() ? (*this)[name] : (*this)[other_name];
    return value.isTensor() ? value.toTensor() : at::Tensor();
  }

  void Require(bool holds, std::string_view what) const {
    if (!holds) FailArgument("operator {} failed on these inputs: {}", Quoted(schema_.name()), what);
  }

  // Each of the `indexes` is from `least` to before `end`.
  void RequireWithin(const at::Tensor& indexes, int64_t least, int64_t end) const {
    if (!indexes.defined() || indexes.numel() == 0 || !at::isIntegralType(indexes.scalar_type(), false))
      return;
    const auto [lowest, highest] = indexes.aminmax();
    for (const int64_t index : {lowest.item<int64_t>(), highest.item<int64_t>()})
      Require(index >= least && index < end,
              Format("index {} is outside the range from {} to {}", index, least, end - 1));
  }

  void RequireChances(const at::Tensor& values) const {
    if (values.defined())
      Require(values.ge(0).logical_and_(values.le(1)).all().item<bool>(), "a value is not from 0 to 1");
  }

 private:
  const c10::FunctionSchema& schema_;
  const c10::Stack& stack_;
};

using Rule = std::function<void(const NamedOperands&)>;

// With no dimension, it is flattened.
int64_t LengthAlong(const at::Tensor& tensor, const c10::IValue& dimension) {
  return dimension.isInt() && tensor.dim() > 0 ? tensor.size(dimension.toInt()) : tensor.numel();
}

// Some operators count negative indexes from the end.
Rule AlongDimension(bool wraps) {
  return [wraps](const NamedOperands& call) {
    const int64_t length = LengthAlong(call.Tensor("self"), call["dim"]);
    call.RequireWithin(call.Tensor("index", "indices"), wraps ? -length : 0, length);
  };
}

// A mask stands for as many dimensions as it has, and its shape is checked on the host.
void CheckSubscripts(const NamedOperands& call) {
  const at::Tensor self = call.Tensor("self");
  const c10::IValue subscripts = call["indices"];
  int64_t dimension = 0;
  for (const c10::IValue& subscript : subscripts.toListRef()) {
    const at::Tensor indexes = subscript.isTensor() ? subscript.toTensor() : at::Tensor();
    const bool is_mask =
        indexes.defined() && (indexes.scalar_type() == at::kBool || indexes.scalar_type() == at::kByte);
    if (!is_mask && dimension < self.dim())
      call.RequireWithin(indexes, -self.size(dimension), self.size(dimension));
    dimension += is_mask ? indexes.dim() : 1;
  }
}

void CheckRowsOfTable(const NamedOperands& call) {
  const at::Tensor indexes = call.Tensor("indices");
  call.RequireWithin(indexes, 0, call.Tensor("weight", "self").size(0));
  const at::Tensor offsets = call.Tensor("offsets");
  if (!offsets.defined() || offsets.numel() == 0) return;
  call.RequireWithin(offsets, 0, indexes.numel() + 1);
  call.Require(offsets[0].item<int64_t>() == 0 && offsets.diff().ge(0).all().item<bool>(),
               "the offsets do not rise from 0");
}

void CheckOneHot(const NamedOperands& call) {
  const int64_t classes = call["num_classes"].toInt();
  call.RequireWithin(call.Tensor("self"), 0, classes < 0 ? std::numeric_limits<int64_t>::max() : classes);
}

void CheckTargets(const NamedOperands& call) {
  const at::Tensor scores = call.Tensor("self");
  at::Tensor targets = call.Tensor("target");
  if (const c10::IValue ignored = call["ignore_index"]; ignored.isInt())
    targets = targets.masked_fill(targets.eq(ignored.toInt()), 0);
  call.RequireWithin(targets, 0, LengthAlong(scores, scores.dim() > 1 ? 1 : 0));
}

void CheckUnpooling(const NamedOperands& call) {
  call.RequireWithin(call.Tensor("indices"), 0, c10::multiply_integers(call["output_size"].toIntVector()));
}

void CheckMaskedScatter(const NamedOperands& call) {
  const at::Tensor mask = call.Tensor("mask");
  const at::Tensor taken = mask.expand(at::infer_size(mask.sizes(), call.Tensor("self").sizes()));
  call.Require(taken.sum().item<int64_t>() <= call.Tensor("source").numel(),
               "the mask takes more than the source has");
}

void CheckRepeats(const NamedOperands& call) {
  const at::Tensor repeats = call.Tensor("repeats");
  if (!repeats.defined()) return;
  call.RequireWithin(repeats, 0, std::numeric_limits<int64_t>::max());
  if (!call["output_size"].isInt()) return;
  // One count may stand for all.
  const at::Tensor self = call.Tensor("self");
  const int64_t times = repeats.numel() == 1 && self.defined() ? LengthAlong(self, call["dim"]) : 1;
  call.Require(repeats.sum().item<int64_t>() * times == call["output_size"].toInt(),
               "the repeats do not add up to output_size");
}

void CheckWeightsOfDraws(const NamedOperands& call) {
  const at::Tensor weights = call.Tensor("self");
  call.Require(weights.ge(0)
                   .logical_and_(weights.isfinite())
                   .all()
                   .logical_and_(weights.sum(-1).gt(0).all())
                   .item<bool>(),
               "the weights are negative, not finite or all 0");
}

void CheckAssertion(const NamedOperands& call) {
  const c10::IValue message = call["assert_msg"];
  call.Require(call.Tensor("self").is_nonzero(),
               message.isString() ? Printable(message.toStringRef()) : "it is false");
}

std::map<std::string_view, Rule> ListRules() {
  std::map<std::string_view, Rule> rules;
  const auto add = [&](std::initializer_list<std::string_view> names, const Rule& rule) {
    for (const std::string_view name : names) rules[name] = rule;
  };
  add({"index_select", "gather", "scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy",
       "index_reduce"},
      AlongDimension(/*wraps=*/false));
  add({"index_fill", "take", "put", "take_along_dim"}, AlongDimension(/*wraps=*/true));
  add({"index", "index_put", "_index_put_impl", "_unsafe_index", "_unsafe_index_put"}, CheckSubscripts);
  add({"embedding", "embedding_renorm", "embedding_bag", "_embedding_bag", "_embedding_bag_forward_only"},
      CheckRowsOfTable);
  add({"one_hot"}, CheckOneHot);
  add({"nll_loss", "nll_loss_nd", "nll_loss2d", "nll_loss_forward", "nll_loss2d_forward",
       "cross_entropy_loss", "multi_margin_loss"},
      CheckTargets);
  add({"max_unpool2d", "max_unpool3d"}, CheckUnpooling);
  add({"masked_scatter"}, CheckMaskedScatter);
  add({"repeat_interleave"}, CheckRepeats);
  add({"multinomial"}, CheckWeightsOfDraws);
  add({"_assert_async", "_functional_assert_async"}, CheckAssertion);
  add({"binary_cross_entropy"}, [](const NamedOperands& call) {
    call.RequireChances(call.Tensor("self"));
    call.RequireChances(call.Tensor("target"));
  });
  add({"bernoulli"}, [](const NamedOperands& call) {
    call.RequireChances(call["p"].isNone() ? call.Tensor("self") : call.Tensor("p"));
  });
  return rules;
}

}  // namespace

OperandCheck CheckBeforeGpu(const c10::FunctionSchema& schema) {
  static const std::map<std::string_view, Rule> rules = ListRules();
  std::string_view name = schema.name();
  name.remove_prefix(name.rfind(':') + 1);
  if (name.ends_with('_')) name.remove_suffix(1);  // It works in place.
  const auto found = rules.find(name);
  if (found == rules.end()) return {};
  return [&schema, &rule = found->second](const c10::Stack& stack) { rule({schema, stack}); };
}

}  // namespace ballast
