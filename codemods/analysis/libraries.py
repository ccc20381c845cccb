"""The calls with which spiking libraries reset and detach their neurons."""

from collections.abc import Iterator
from dataclasses import replace

from codemods.analysis.routines import Routine
from codemods.analysis.slots import Code, Slot, address, plain_text
from codemods.analysis.spelling import spelled

# By package: the functions that take a network, and the methods of one neuron. The functions miss some neurons.
FUNCTIONS = {
    "sinabs": {"reset": "reset_states", "detach": "zero_grad"},
    "spikingjelly": {"reset": "reset_net", "detach": "detach_net"},
}
METHODS = {
    "sinabs": {"reset": "reset_states", "detach": "zero_grad"},
    "snntorch": {"reset": "reset_mem"},
    "spikingjelly": {"reset": "reset", "detach": "detach"},
}


def library_calls(routine: Routine, slot: Slot, action: str) -> Iterator[Code]:
    networks = [index for index, step in enumerate(slot.route) if step.form == "network"]
    for dotted in [name for index in networks[-1:] for name in slot.route[index].classes]:
        package, *inner, neuron = dotted.split(".")
        if package not in METHODS:
            continue
        if package == "snntorch":  # `utils.reset` misses nested neurons
            name, imports = spelled(routine.source, package, neuron, whole_module=True)
            yield Code(f"{name}.{action}_hidden()", imports=imports)
        elif network := plain_text(slot.route[: networks[0] + 1]):
            module = f"{package}.{inner[0]}.functional" if package == "spikingjelly" else package
            name, imports = spelled(routine.source, module, FUNCTIONS[package][action], whole_module=True)
            yield Code(f"{name}({network})", imports=imports)
        if action in METHODS[package]:
            layer = address(routine, slot.route[: networks[-1] + 1], marker=slot.name)
            yield replace(layer, text=f"{layer.text}.{METHODS[package][action]}()")
        return
