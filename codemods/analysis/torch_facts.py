"""What torch's operations save for backward, by the name of the function, method or layer."""

import ast


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Layers go by their class name in lower case, without a trailing `1d`, `2d` or `3d`.
SAVE_INPUT = _names("""
    abs avgpool batch_norm batchnorm bilinear clamp clamp_max clamp_min clip conv conv1d conv2d conv3d
    convtranspose cos elu gelu group_norm groupnorm hardswish instancenorm layer_norm layernorm leaky_relu
    leakyrelu linear log log1p max_pool1d max_pool2d maxpool mish norm normalize pow prelu rms_norm rmsnorm
    silu sin softplus square std var
""")
SAVE_EVERY_INPUT = _names("l1_loss mse_loss scaled_dot_product_attention smooth_l1_loss")
SAVE_OUTPUT = _names("exp log_softmax logsoftmax norm reciprocal relu rsqrt sigmoid softmax sqrt std tanh")
# Each operand is saved for the gradient of the others.
PRODUCTS = _names("bmm dot einsum matmul mm mul outer")

# These may return their input, or a view of it.
VIEWS = _names("""
    contiguous cpu cuda double expand expand_as flatten float half identity movedim narrow permute rearrange
    reshape reshape_as select squeeze t to transpose type type_as unflatten unsqueeze view view_as
""")
VIEW_ATTRIBUTES = _names("H T mH mT imag real")
# Autograd refuses writes to the results of these.
GUARDED_VIEWS = _names("chunk split unbind")

METADATA = _names("device dim dtype is_cuda is_leaf layout ndim numel requires_grad shape size")
NOT_TENSORS = METADATA | _names("item numpy tolist")
WITHOUT_GRAPH = _names("""
    all any arange argmax argmin argsort bool empty empty_like eq eye full full_like ge gt int isfinite isnan le
    linspace long lt ne new_empty new_full new_ones new_tensor new_zeros nonzero one_hot ones ones_like rand
    rand_like randint randn randn_like randperm tensor zeros zeros_like
""")
RANDOM_DRAWS = _names("""
    bernoulli multinomial normal rand rand_like randint randint_like randn randn_like randperm rsample sample
""")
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
    return name.endswith("_") and not name.startswith("_") and name not in ("requires_grad_", "detach_")
