"""What torch's operations save for backward, by the name of the function, method or layer."""

import ast


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Layers go by their class name in lower case, without a trailing `1d`, `2d` or `3d`.
SAVE_INPUT = _names("""
    abs acos asin atan avg_pool1d avg_pool2d avgpool batch_norm batchnorm bilinear clamp clamp_max clamp_min clip
    conv conv1d conv2d conv3d conv_transpose2d convtranspose cos cosh cumprod elu erf gelu group_norm groupnorm
    hardsigmoid hardswish hardtanh instancenorm layer_norm layernorm leaky_relu leakyrelu linear log log10 log1p log2
    logsigmoid logsumexp max_pool1d max_pool2d maxpool mish norm normalize pow prelu prod relu6 rms_norm rmsnorm selu
    silu sin sinh softplus square std var vector_norm
""")
SAVE_EVERY_INPUT = _names("""
    atan2 bceloss bcewithlogitsloss binary_cross_entropy binary_cross_entropy_with_logits grid_sample grucell l1loss
    l1_loss lstmcell rnncell maximum minimum mseloss mse_loss scaled_dot_product_attention smoothl1loss smooth_l1_loss
""")
SAVE_OUTPUT = _names("""
    cdist cumprod det exp expm1 inv log_softmax logsoftmax logsumexp norm prod reciprocal relu rsqrt sigmoid softmax
    sqrt std tan tanh vector_norm
""")
SAVE_OUTPUT_IN_PLACE = SAVE_OUTPUT | _names("elu leaky_relu leakyrelu selu")
# Each operand is saved for the gradient of the others.
PRODUCTS = _names("bmm dot einsum linear matmul mm mul outer")
MAY_SAVE_A_COPY = _names("batch_norm batchnorm einsum linear matmul")  # of an input that is not contiguous
# The position of a mask, of indices or of labels, which get no gradient.
SAVE_SELECTOR = {"embedding": 0, "gather": 2, "index_select": 2, "scatter": 2, "where": 0} | dict.fromkeys(
    _names("cross_entropy crossentropyloss masked_fill masked_select nll_loss nllloss"), 1
)
SAVING = SAVE_INPUT | SAVE_EVERY_INPUT | SAVE_OUTPUT | PRODUCTS | SAVE_SELECTOR.keys() | {"div"}
ACTIVATIONS = _names("gelu log_softmax logsigmoid relu sigmoid softmax softplus tanh")
POOLING = _names("amax amin max mean median min norm reduce std sum var var_mean")
WITH_INDICES = _names("kthvalue max median min sort topk")  # with a `dim`, or without for the last two

# These may return their input, or a view of it.
TRANSPOSING = _names("expand expand_as mH mT movedim permute transpose")  # of more than a matrix
RESHAPING = _names("flatten rearrange reshape reshape_as")  # they copy what is transposed
MOSTLY_COPYING = _names("contiguous cpu double half")
VIEW_ATTRIBUTES = _names("H T mH mT imag real")
VIEWS = (TRANSPOSING - VIEW_ATTRIBUTES) | RESHAPING | MOSTLY_COPYING
VIEWS |= _names("cuda float identity narrow select squeeze t to type type_as unflatten unsqueeze view view_as")
# Autograd refuses writes to the results of these.
GUARDED_VIEWS = _names("chunk split unbind")

METADATA = _names("device dim dtype is_cuda is_leaf layout ndim numel requires_grad shape size")
NOT_TENSORS = METADATA | _names("item numpy tolist")
WITHOUT_GRAPH = _names("""
    all any arange argmax argmin argsort bool empty empty_like eq eye full full_like ge gt int isfinite isnan le
    linspace long lt ne new_empty new_full new_ones new_tensor new_zeros nonzero one_hot ones ones_like rand
    rand_like randint randn randn_like randperm tensor zeros zeros_like
""")
# These give no graph either; only the flow analysis uses the longer list.
CONSTANT_RESULTS = WITHOUT_GRAPH | _names("""
    FloatTensor LongTensor Tensor Variable allclose argwhere bernoulli bincount bucketize byte count_nonzero equal
    from_numpy isinf logical_and logical_not logical_or multinomial new randint_like sample searchsorted unique
""")
# A method of such a name is taken to be a tensor's, whatever its receiver is.
KNOWN = SAVING | VIEWS | GUARDED_VIEWS | POOLING | WITH_INDICES | NOT_TENSORS | CONSTANT_RESULTS
KNOWN |= _names("add clone cumsum detach flip lerp log_prob neg repeat repeat_interleave roll rsample sub")
NO_WRITES = _names("detach_ requires_grad_")
TRAINING_STEP = "training_step"  # Lightning calls backward on its result
NO_GRAD = _names("inference_mode no_grad")
# Methods of two-pass optimizers in installed libraries that move the weights.
MOVE_WEIGHTS = _names("ascent_step attack first_step")

# The operator, and the names under which torch reports it.
OPERATORS: dict[type[ast.operator], tuple[str, str]] = {
    ast.Add: ("+=", "add"),
    ast.Sub: ("-=", "sub"),
    ast.Mult: ("*=", "mul"),
    ast.Div: ("/=", "div truediv"),
    ast.FloorDiv: ("//=", "floordiv floor_divide"),
    ast.Mod: ("%=", "mod remainder"),
    ast.Pow: ("**=", "pow"),
    ast.BitAnd: ("&=", "and"),
    ast.BitOr: ("|=", "or"),
    ast.BitXor: ("^=", "xor"),
    ast.LShift: ("<<=", "lshift"),
    ast.RShift: (">>=", "rshift"),
}


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_") and name not in NO_WRITES


def in_place_chain(node: ast.expr) -> tuple[ast.expr, list[ast.Call]]:
    """`x` and the two calls, from the inside out, for `x.mul_(a).add_(b)`."""
    chain = list[ast.Call]()
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and is_in_place(node.func.attr):
        chain, node = [node, *chain], node.func.value
    return node, chain
