"""Says which cut, or which untrained parameter, is behind a fault, and lists what the author may have meant."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

from verifier.plural import counted
from verifier.probe.schema import cuts
from verifier.probe.schema.cuts import CutKind, CutPath, CutsBeforeLoss, Raised, Untrained, UntrainedParameters
from verifier.probe.schema.events import Fault, FaultKind
from verifier.probe.schema.meaning import Form, Meaning, MeaningKind, Support
from verifier.probe.schema.places import LineCoverage, Stack
from verifier.record.cut_faults import CutGraph, NotTrained, RefusedGraph, RefusedInferenceTensor, UnusedParameters
from verifier.record.faults import Observation
from verifier.trace import Trace
from verifier.trace.lost_gradients import SilentCut, culprits, cut_terms, listed, never_trained, silent_cuts


def explained(trace: Trace, fault: Fault) -> Observation:
    seen: dict[str, Any] = vars(Observation(fault.message, fault.step, fault.stack, False, LineCoverage()))
    raised = trace.last(Raised)
    if raised is None or raised.fault != fault:
        found = next(
            one for one in silent_cuts(trace) if (one.fault.stack, one.fault.message) == (fault.stack, fault.message)
        )
        if found.untrained:
            return NotTrained(**seen, found=found.untrained, optimizers=tuple(trace.optimizers))
        if not found.paths:
            return _not_followed(seen, next(iter(trace.of(CutsBeforeLoss)), None))
        return _cut_graph(seen, trace, found.paths, _silent_doubt(trace, found), never_trained(trace))
    match fault.kind:
        case FaultKind.UNTRAINED:
            return NotTrained(**seen, found=raised.untrained, optimizers=(fault.stack, *trace.optimizers))
        case FaultKind.INFERENCE:
            return RefusedInferenceTensor(**seen, origin=trace.last(cuts.InferenceTensor))
        case FaultKind.UNUSED:
            return _unused(seen, trace, set(raised.keys))
        case FaultKind.GRAPH_REFUSED:
            return _refused_graph(seen, trace, raised)
    return _without_a_graph(seen, trace)


def _silent_doubt(trace: Trace, found: SilentCut) -> str:
    if found.fault.kind is FaultKind.CUT_OFF:
        return f"nothing fails, and it may be meant, as for a warm-up of more than {counted(trace.steps, 'step')}"
    if any(path.is_a_pass_of_its_own for path in found.paths):
        return "the term has a forward pass of its own, so it may be a metric that is not meant to train"
    if any(path.is_weight_decay for path in found.paths):
        return "the optimizer already decays these weights, so the term may only report that"
    return ""


def _cut_graph(seen: dict[str, Any], trace: Trace, paths: tuple[CutPath, ...], doubt: str, idle: set[str]) -> CutGraph:
    if len(paths) > 1:
        doubt = "several cuts lead to the loss, and some may be meant"
    elif any(path.is_target for path in paths):
        doubt = "the values are the target of a loss function, so the cut may be meant"
    elif any(path.is_on_both_sides for path in paths):
        doubt = "the cut also makes what the result is compared with, which may be meant as a target"
    keys = idle.intersection(key for path in paths for key in path.leaves)
    return CutGraph(**seen, paths=paths, doubt=doubt, untrained=listed(trace, keys) if keys else "")


def _not_followed(seen: dict[str, Any], loss: CutsBeforeLoss | None) -> CutGraph:
    exits = tuple(dict.fromkeys(path.cuts[-1] for path in (loss.exits if loss else ())))
    return CutGraph(**seen, paths=(), doubt="", untrained="", exits=exits)


def _without_a_graph(seen: dict[str, Any], trace: Trace) -> CutGraph:
    loss = next((loss for loss in trace.of(CutsBeforeLoss) if not loss.has_graph), None)
    if loss is None or not loss.paths:
        return _not_followed(seen, loss)
    paths, reached = culprits(loss.paths), trace.last(cuts.ReachedPastTheFault)
    regions = [cut for path in paths for cut in path.cuts if cut.kind is CutKind.NO_GRAD]
    is_trained_anyway = reached is not None and any(set(path.leaves).intersection(reached.keys) for path in paths)
    is_in_a_region = not loss.returns and any(not cut.outlasts_its_function for cut in regions)
    if is_in_a_region and (is_trained_anyway or any(path.is_in_eval_mode for path in paths)):
        doubt = "these layers are in eval mode or are trained elsewhere, so they may not be meant to learn here"
        return replace(_cut_graph(seen, trace, paths, doubt, set()), may_evaluate=True)
    if is_in_a_region and any(cut.is_in_a_forward for cut in regions) and any(path.layers > 1 for path in paths):
        return _cut_graph(seen, trace, paths, "it covers several layers, and some may be meant to stay frozen", set())
    # What the loss was meant to train may have gone by another way, on which no edit can keep the graph.
    own = {cut for path in paths for cut in path.cuts}
    others = [path for path in loss.paths if not path.is_target] + [*filter(_is_an_array, loss.exits)]
    has_another_way = any(path.is_explicit for path in paths) and any(own.isdisjoint(p.cuts) for p in others)
    doubt = "other values lose their graph too, so this cut may be meant"
    return _cut_graph(seen, trace, paths, doubt * has_another_way, set())


def _is_an_array(path: CutPath) -> bool:
    return path.is_differentiable and path.cuts[-1].kind is CutKind.ARRAY


def _paths(trace: Trace) -> Iterator[CutPath]:
    return (path for loss in trace.of(CutsBeforeLoss) if not loss.returns for path in loss.paths)


def _unused(seen: dict[str, Any], trace: Trace, waiting: set[str]) -> Observation:
    if paths := culprits(dict.fromkeys(path for path in _paths(trace) if waiting.intersection(path.leaves))):
        is_meant = any(path.is_explicit for path in paths)
        return _cut_graph(seen, trace, paths, "the cut may be meant" * is_meant, waiting)
    used = set(found.keys if (found := trace.last(cuts.ParametersUsed)) else waiting)
    skipped, dropped = (listed(trace, keys) if keys else "" for keys in (waiting - used, waiting & used))
    return UnusedParameters(**seen, skipped=skipped, dropped=dropped)


def _up_to_the_project(stack: Stack) -> Stack:
    return stack[: 1 + sum(1 for _ in takewhile(lambda frame: frame.package, stack))]


def _refused_graph(seen: dict[str, Any], trace: Trace, raised: Raised) -> Observation:
    """If the values go on to a loss, a detach would only hide that the loss needs the graph."""

    def through_here(paths: Iterable[CutPath]) -> tuple[CutPath, ...]:
        return tuple(path for path in paths if any(set(cut.stack) & here for cut in path.cuts))

    here = set(_up_to_the_project(raised.fault.stack))
    whole = [culprits(loss.paths) for loss in trace.of(CutsBeforeLoss) if not loss.has_graph]
    for paths in (*whole, *(found.paths for found in cut_terms(trace))):
        if through_here(paths):
            return _cut_graph(seen, trace, paths, "", set())
    needed = (path for path in through_here(_paths(trace)) if path.is_differentiable and not path.is_target)
    paths = culprits(dict.fromkeys(path for path in needed if not path.is_explicit))
    # Where the values cannot be followed, what is left without a gradient gives them away.
    losses = trace.of(CutsBeforeLoss)
    behind = {key for loss in losses for path in through_here(loss.exits) for key in path.leaves}
    has_a_stray_term = bool(trace.of(cuts.CutSuspected)) and not any(loss.terms for loss in losses)
    may_be_needed = bool(paths or behind & never_trained(trace) or (behind and has_a_stray_term))
    may_be_needed |= bool(trace.of(cuts.FollowingCrashed))
    seen |= {"variables": raised.variables, "attribute": raised.attribute, "owners": raised.owners}
    return RefusedGraph(**seen, paths=paths, may_be_needed=may_be_needed)


def meanings(seen: Observation) -> list[tuple[Meaning, ...]]:
    """Each entry is one interpretation."""
    match seen:
        case CutGraph():
            return [_reconnected(path, _support(seen, path)) for path in seen.paths if path.is_differentiable]
        case RefusedGraph():
            support = Support.POSSIBLE if seen.may_be_needed else Support.SHOWN
            call = _up_to_the_project(seen.failed)  # with twins, a list's items are converted before NumPy is entered
            detached = Meaning(MeaningKind.DETACHED, support=support, used=(call, call[-1:]))
            return [(detached,), *(_reconnected(path, support) for path in seen.paths)]
        case RefusedInferenceTensor() if seen.origin:
            return [(Meaning(MeaningKind.ORDINARY, made=(seen.origin.region,)),)]
        case NotTrained() if seen.found and all(trained := tuple(map(_trained, seen.found))):
            return [tuple(dict.fromkeys(filter(None, trained)))]
    return []


def _support(seen: CutGraph, path: CutPath) -> Support:
    """`verify` takes a patch as the author's word only for a path that alone can train its parameters."""
    others = {key for other in seen.paths if other is not path for key in other.leaves}
    has_a_rival = not others.isdisjoint(path.leaves) or (bool(others) and path.joins_the_loss)
    if has_a_rival or path.is_target or path.is_on_both_sides or seen.may_evaluate:
        return Support.CHOSEN
    return Support.POSSIBLE if seen.doubt else Support.SHOWN


def _reconnected(path: CutPath, support: Support) -> tuple[Meaning, ...]:
    forms: dict[Form, list[cuts.Cut]] = {}
    for cut in (cut for cut in path.cuts if cut.stack):
        forms.setdefault(Form.LOCAL if cut.outlasts_its_function else Form.PLAIN, []).append(cut)
    leaves_torch = any(cut.kind in (CutKind.NUMBER, CutKind.ARRAY) for cut in path.cuts)
    meaning = Meaning(MeaningKind.RECONNECTED, support=support, leaves=path.leaves, changes_types=leaves_torch)
    return tuple(replace(meaning, form=form, made=tuple(cut.stack for cut in its)) for form, its in forms.items())


def _trained(found: UntrainedParameters) -> Meaning | None:
    name, kind = f"`{found.name}`" if found.name else "the tensor", MeaningKind.TRAINED
    match found.cause:
        case Untrained.NOT_A_LEAF:
            return Meaning(kind, name=name, made=(found.stack,), container=found.container)
        case Untrained.IN_A_CONTAINER if found.container:
            return Meaning(kind, name=name, used=(found.stack,), leaves=found.keys, container=found.container)
        case Untrained.AFTER_THE_OPTIMIZER:
            return Meaning(kind, name=name, calls=(found.optimizer,), leaves=found.keys, groups=found.groups)
    return None
